"""Checks that a store has every row kind, struct field and enum variant that the release's source declares."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import lz4.block
import msgpack

# The directories, file names and type names in this module must match the source of the release being pinned.
SOURCE_DIRECTORIES = {
    "roster": ("tree-service/core/src/roster", "tree-service/core/src/roles"),
    "channel": ("tree-service/core/src/channels",),
    "workflow": ("workflow-service/core/src/engine",),
}
USAGE_SOURCE = "chassis/core/src/usage.rs"
STORAGE_FILE_NAMES = ("storage.rs", "keys.rs", "archive.rs")
# Maps the first segment of a resident row's key to the row's Rust type. Rows that hold a scalar or a protobuf message
# need no entry. A serde type that no listed type contains is reported as missing.
ROW_TYPES = {
    "roster": {
        "settings": "Settings",
        "bot": "Bot",
        "activity": "Activity",
        "forgotten": "ExpiredNotice",
        "lease": "Lease",
        "question": "ClassificationTask",
        "reorg": "Reorg",
        "part": "JournalPart",
        "job": "Job",
        "backlog": "Backlog",
        "tidy": "Schedule",
    },
    "channel": {
        "charter": "ChannelMetadata",
        "tally": "ChannelState",
        "concept": "Concept",
        "member": "Member",
        "agent": "AgentLiveness",
    },
    "workflow": {
        "settings": "Settings",
        "migration": "Migration",
        "last": "LastRun",
        "run": "Run",
        "node": "NodeRun",
        "heartbeat": "Heartbeat",
        "withdrawal": "Notice",
        "release": "Notice",
    },
}
# Maps the key pattern of each archive row that holds a serde type to that type.
ARCHIVE_ROW_TYPES = {
    "released/<run>": "ReleaseTombstone",
    "run/<run>/log": "RunLog",
    "run/<run>/retry": "RetryState",
    "run/<run>/splices/<node>/<delivery>": "Vec<Splice>",
}
# Members are named `Type.stored_name`.
# No store can contain this variant: the command that sets it also restarts the node or deletes its row.
NEVER_STORED = {"NodeState.Failed"}

COMMENT = re.compile(r"//.*")
VISIBILITY = re.compile(r"\bpub(\([^)]*\))? ")
ATTRIBUTE = re.compile(r"#\[[^\]]*\]\s*")
DECLARATION = re.compile(
    r"#\[derive\([^\]]*Serialize[^\]]*\)\]\s*(?:#\[[^\]]*\]\s*)*(struct|enum) (\w+)(.*;|.*\{\n(?:.*\n)*?\})"
)
TYPE_ALIAS = re.compile(r"^type (\w+) = ([^;]*);", re.MULTILINE)
KEY_TABLE_ROW = re.compile(r"^//! \| (`.*?) \|(.*)$", re.MULTILINE)


def split_members(text: str) -> list[str]:
    """Splits `text` at top-level commas, ignoring commas inside brackets."""
    members, depth = [""], 0
    for character in text:
        depth += (character in "({<[") - (character in ")}>]")
        if character == "," and depth == 0:
            members.append("")
        else:
            members[-1] += character
    return [member.strip() for member in members if member.strip()]


class Member(NamedTuple):
    """A named field or an enum variant."""

    stored_name: str
    # A field's type, or a variant's bracketed fields.
    body: str
    is_flattened: bool


def parse_member(text: str) -> Member:
    """Parses a named field or a variant, with its leading attributes."""
    attributes, name, body = re.fullmatch(rf"((?:{ATTRIBUTE.pattern})*)(\w+):?\s*(.*)", text, re.DOTALL).groups()
    rename = re.search(r'\brename = "([^"]*)"', attributes)
    if re.search(r'\bwith = "[\w:]*protobuf"', attributes):
        body = "Bytes"
    return Member(rename[1] if rename else name, body, bool(re.search(r"[(,]\s*flatten\s*[,)]", attributes)))


def strip_source(source: str) -> str:
    """Removes comments and visibility modifiers from Rust source."""
    return VISIBILITY.sub("", COMMENT.sub("", source))


def matches_key(pattern: str, key: str) -> bool:
    """Returns whether an archive row's `key` matches a `pattern` such as `run/<run>/log`."""
    return bool(re.fullmatch(re.sub(r"<[\w ]+>", "[^/]*", pattern) + "/", key))


class Schema:
    """The serde types and row kinds of one state machine. Tracks which fields and variants occur in a store."""

    def __init__(self, source_directory: Path, state_machine: str):
        paths = [path for name in SOURCE_DIRECTORIES[state_machine] for path in (source_directory / name).rglob("*.rs")]
        sources = {path: path.read_text() for path in paths if "tests" not in path.relative_to(source_directory).parts}
        # Maps a struct or variant name to its field types: a dict for named fields, a list for tuple fields.
        self.fields = {}
        self.enums = set()
        self.seen_members = set()
        source = strip_source("\n".join(sources.values()))
        usage_source = strip_source((source_directory / USAGE_SOURCE).read_text())
        self.aliases = dict(TYPE_ALIAS.findall(source))
        declarations = DECLARATION.findall(f"{source}\n{usage_source}")
        self.bodies = {name: body.strip(" ;") for _, name, body in declarations}
        for kind, name, _ in declarations:
            if kind == "struct":
                self.fields[name] = self.parse_fields(self.bodies[name])
                continue
            self.enums.add(name)
            for variant in map(parse_member, split_members(self.bodies[name][1:-1])):
                self.fields[f"{name}.{variant.stored_name}"] = self.parse_fields(variant.body)
        # A state machine that only flattens `Usage`, or stores it as protobuf, has no value of that type.
        if not any("Usage" in fields.values() for fields in self.fields.values() if isinstance(fields, dict)):
            del self.fields["Usage"]

        storage_source = "\n".join(text for path, text in sources.items() if path.name in STORAGE_FILE_NAMES)
        self.archive_patterns = {"idempotency/<holder>/<caller>/<key>"}
        for keys, description in KEY_TABLE_ROW.findall(storage_source):
            if "in memory" not in description:
                self.archive_patterns.update(re.findall(r"`(.*?)`", keys))
        row_kinds = set(re.findall(r'^(?:pub )?const \w+: &str = "(\w+)";', storage_source, re.MULTILINE))
        # Only the roster also declares constants for its archive row kinds, so exclude those.
        archive_kinds = (
            {pattern.split("/")[0] for pattern in self.archive_patterns} if state_machine == "roster" else set()
        )
        self.resident_kinds = row_kinds - archive_kinds

    def parse_fields(self, body: str) -> dict[str, str] | list[str]:
        """Returns the field types of a struct or variant `body`: by stored name, or in order for tuple fields."""
        members = split_members(body[1:-1])
        if not body.startswith("{"):
            return [ATTRIBUTE.sub("", member) for member in members]
        fields = {}
        for field in map(parse_member, members):
            if field.is_flattened:
                fields.update(self.parse_fields(self.bodies[field.body]))
            else:
                fields[field.stored_name] = field.body
        return fields

    def visit_value(self, type_name: str, value):
        """Marks the fields and variants in `value` as seen. A field that is empty, false or absent is not marked."""
        type_name = self.aliases.get(type_name, type_name)
        container_type, _, type_arguments = type_name.removesuffix(">").partition("<")
        if type_name.startswith("("):
            for item_type, item in zip(split_members(type_name[1:-1]), value, strict=True):
                self.visit_value(item_type, item)
        elif container_type in ("Vec", "BTreeSet", "BTreeMap"):
            for item in value.values() if container_type == "BTreeMap" else value:
                self.visit_value(split_members(type_arguments)[-1], item)
        elif type_arguments:
            if value is not None:
                self.visit_value(type_arguments, value)
        elif not isinstance(value, bytes):
            self.visit_named_value(type_name.rpartition("::")[2], value)

    def visit_named_value(self, name: str, value):
        if name in self.enums:
            variant, value = (value, []) if isinstance(value, str) else next(iter(value.items()))
            name = f"{name}.{variant}"
        self.seen_members.add(name)
        fields = self.fields.get(name, [])
        if isinstance(fields, dict):
            for field, field_value in value.items():
                if field_value is not False and field_value not in (None, "", b"", [], {}):
                    self.seen_members.add(f"{name}.{field}")
                self.visit_value(fields[field], field_value)
        elif fields:
            for field_type, field_value in zip(fields, [value] if len(fields) == 1 else value, strict=True):
                self.visit_value(field_type, field_value)

    def take_unseen_members(self) -> set[str]:
        declared = set(self.fields)
        for name, fields in self.fields.items():
            declared.update(f"{name}.{field}" for field in fields if isinstance(fields, dict))
        unseen, self.seen_members = declared - self.seen_members - NEVER_STORED, set()
        return unseen


def read_protobuf_fields(data: bytes) -> dict[int, list[bytes]]:
    """Returns the length-delimited fields of a protobuf message (a log entry or an encoded row), by field number."""
    offset = 0

    def read_varint() -> int:
        nonlocal offset
        value, shift = 0, 0
        while True:
            byte, offset = data[offset], offset + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    fields = defaultdict(list)
    while offset < len(data):
        field_number, wire_type = divmod(read_varint(), 8)
        value = 8 if wire_type == 1 else read_varint()
        if wire_type == 2:
            fields[field_number].append(data[offset : offset + value])
        offset += value if wire_type else 0
    return fields


def read_logged_rows(store, state_machine: str) -> dict[str, bytes]:
    """Replays the log of each namespace that has no checkpoint, and returns the latest value of each row."""
    checkpointed = {path.split("/")[0] for path, _ in store.select_rows(state_machine, "state")}
    rows = {}
    log_entries = sorted(store.select_rows(state_machine, "log"), key=lambda entry: int(entry[1]))
    for namespace, _, _, size, entry in log_entries:
        if namespace not in checkpointed:
            entry_fields = read_protobuf_fields(lz4.block.decompress(entry, int(size)))
            for encoded_row in map(read_protobuf_fields, entry_fields[5]):
                rows[f"{namespace}/{encoded_row[1][0].decode()}"] = next(iter(encoded_row[2]), None)
    return {path: body for path, body in rows.items() if body is not None}


def find_missing_coverage(store, source_directory: Path) -> list[str]:
    missing_items = []
    for state_machine, row_types in ROW_TYPES.items():
        schema = Schema(source_directory, state_machine)
        archive = {path.split("/", 1)[1]: body for path, _, body in store.select_rows(state_machine, "archive")}
        for pattern in schema.archive_patterns:
            if not any(matches_key(pattern, key) for key in archive):
                missing_items.append(f"{state_machine}_archive has no {pattern}")

        for table, rows in (
            ("log", read_logged_rows(store, state_machine)),
            ("state", dict(store.select_rows(state_machine, "state"))),
        ):
            row_kinds = [(path.split("/")[1], body) for path, body in rows.items()]
            for kind, body in row_kinds:
                schema.visit_value(row_types.get(kind, ""), msgpack.unpackb(body))
            for pattern, type_name in ARCHIVE_ROW_TYPES.items():
                for key, body in archive.items():
                    if matches_key(pattern, key):
                        schema.visit_value(type_name, msgpack.unpackb(body))
            missing_names = schema.take_unseen_members() | (schema.resident_kinds - {kind for kind, _ in row_kinds})
            missing_items.extend(f"{state_machine}_{table} has no {name}" for name in sorted(missing_names))
    return missing_items
