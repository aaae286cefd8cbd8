# Generated from proto/ by sdk/python/generate.py. Do not edit.
from functools import cached_property

from copse import _async_methods, _methods, v1
from copse._transport import Transport


class AsyncChannelService:
    """Channel protocol v3: agents split a goal into concepts (units of work), and expand concepts into
    child channels, within budgets that the server enforces.
    
    An agent is any id sent in `copse-caller`; it need not be a bot. A call without one acts as the
    namespace's owner, who has every permission and appears as the agent `(owner)`. Any member of a
    channel may read that channel's whole tree, and every successful write counts as its caller's
    heartbeat in that tree.
    
    A write that names another agent fails with NOT_PERMITTED if both are registered bots and the
    send policy denies a message from the caller to that agent. So does a run bot's write that names
    a registered bot, if `run_bot_denied_tools` contains `message_bot`.
    
    Every call that names a channel can fail with CHANNEL_NOT_FOUND or NOT_PERMITTED, every call that
    names a concept with CONCEPT_NOT_FOUND, and every write with CHANNEL_CLOSED or FENCED. Any write
    is safe to retry with an `idempotency-key`; each RPC describes what a retry does without one."""

    def __init__(self, transport: Transport) -> None:
        self.open_channel = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.ChannelService/OpenChannel", v1.OpenChannelRequest, v1.OpenChannelResponse)
        """Called by anyone. Opens the root channel of a new tree, with the caller as its orchestrator.
        This fixes the tree's `session_id` and `status_cadence`. A retry opens another tree."""
        self.join_channel = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.ChannelService/JoinChannel", v1.JoinChannelRequest, v1.JoinChannelResponse)
        """Called by the orchestrator of this channel or of an ancestor. Adds an agent as a member,
        changes its role or clears its `fenced` flag. Safe to retry. Fails with BUDGET_EXHAUSTED at 512
        members, and with WRONG_CONCEPT_STATE if an agent that owns an open concept here would become
        an observer."""
        self.add_concept = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.ChannelService/AddConcept", v1.AddConceptRequest, v1.AddConceptResponse)
        """Called by any member except an observer. Adds a PROPOSED concept, and makes its owner a member.
        A retry fails with ID_TAKEN, or adds another concept if `id` is empty. Fails with
        BUDGET_EXHAUSTED at 256 concepts, and with WRONG_CONCEPT_STATE if the channel is `sealed` or
        its root concept is expanded."""
        self.start_concept = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.ChannelService/StartConcept", v1.StartConceptRequest, v1.StartConceptResponse)
        """Called by a concept's owner. Marks the concept IN_PROGRESS. Safe to retry. Fails with
        WRONG_CONCEPT_STATE if it has ended."""
        self.spawn_channel = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.ChannelService/SpawnChannel", v1.SpawnChannelRequest, v1.SpawnChannelResponse)
        """Called by a concept's owner or the channel's orchestrator. Expands the concept into a child
        channel, and atomically sets the concept's `expanded_into` and the child's `parent`. Fails with
        BUDGET_EXHAUSTED, which is permanent, and with WRONG_CONCEPT_STATE if the concept has ended or
        is already expanded, as on a retry."""
        self.finish_concept = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.ChannelService/FinishConcept", v1.FinishConceptRequest, v1.FinishConceptResponse)
        """Called by a concept's owner to end it, or by the orchestrator of its channel or of an ancestor
        to abandon it. Abandoning ends all descendant concepts first. Ending a root concept closes its
        channel, and copies the status and result to the parent concept. Fails with WRONG_CONCEPT_STATE
        if the concept has ended, as on a retry, or if it would be DONE while a descendant concept is
        open."""
        self.heartbeat = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.ChannelService/Heartbeat", v1.HeartbeatRequest, v1.HeartbeatResponse)
        """Called once every `status_cadence` by an agent that owns an open concept. Records that the
        agent is alive, and optionally its usage. Logs no event. Safe to retry, except that usage is
        counted again."""
        self.reclaim = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.ChannelService/Reclaim", v1.ReclaimRequest, v1.ReclaimResponse)
        """Called by a member of this channel or of an ancestor, except an observer. Reassigns the
        concepts that presumed-dead agents own in a reclaimable concept's subtree, and fences those
        agents. Only the first call succeeds; later calls and retries fail with NOT_RECLAIMABLE."""
        self.handoff = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.ChannelService/Handoff", v1.HandoffRequest, v1.HandoffResponse)
        """Called by the `handoff_holder` or the orchestrator. Passes the handoff to a member that is not
        an observer. A retry by the former holder fails with NOT_PERMITTED."""
        self.post_event = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.ChannelService/PostEvent", v1.PostEventRequest, v1.PostEventResponse)
        """Called by any member except an observer. Appends a STATUS, COMMS or LOG event to the channel's
        log. A retry appends another. Fails with BUDGET_EXHAUSTED if the log is full."""
        self.get_channel = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.ChannelService/GetChannel", v1.GetChannelRequest, v1.GetChannelResponse)
        """Called by a member. Returns one channel, open or closed. Read-only and safe to retry."""
        self.get_concept = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.ChannelService/GetConcept", v1.GetConceptRequest, v1.GetConceptResponse)
        """Called by a member. Returns one concept, with its complete `goal` and `result`. Read-only and
        safe to retry."""
        self.get_lineage = _async_methods.AsyncPagedMethod(transport, "/copse.v1.ChannelService/GetLineage", v1.GetLineageRequest, v1.GetLineageResponse, lambda page: page.channels)
        """Called by a member. Lists every channel in the same tree as `channel`, in the order in which
        they were opened. Read-only and safe to retry."""
        self.list_channels = _async_methods.AsyncPagedMethod(transport, "/copse.v1.ChannelService/ListChannels", v1.ListChannelsRequest, v1.ListChannelsResponse, lambda page: page.channels)
        """Called by anyone. Lists the channels that the caller may read. Read-only and safe to retry.
        Fails only on an invalid request."""
        self.list_concepts = _async_methods.AsyncPagedMethod(transport, "/copse.v1.ChannelService/ListConcepts", v1.ListConceptsRequest, v1.ListConceptsResponse, lambda page: page.concepts)
        """Called by anyone: by an agent to find its work, or by a supervisor to find reclaimable
        concepts. Lists the open concepts that the caller may read. Read-only and safe to retry. Fails
        only on an invalid request."""
        self.list_events = _async_methods.AsyncPagedMethod(transport, "/copse.v1.ChannelService/ListEvents", v1.ListEventsRequest, v1.ListEventsResponse, lambda page: page.events)
        """Called by a member. Lists a channel's events, oldest first. Read-only and safe to retry."""
        self.watch_channel = _async_methods.AsyncWatchMethod(transport, "/copse.v1.ChannelService/WatchChannel", v1.WatchChannelRequest, v1.WatchChannelResponse)
        """Called by a member. Streams a snapshot of a channel or its subtree, and then every event once,
        in order, until the channel closes. Read-only. After a disconnection, call again with the last
        cursor, which can fail with CURSOR_EXPIRED."""


class AsyncHostService:
    """The protocol by which a host, the program that runs bots, receives steps and reports their
    results. The RPCs are unary, so a script with curl can be a host, and batched, for throughput."""

    def __init__(self, transport: Transport) -> None:
        self.poll = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.HostService/Poll", v1.PollRequest, v1.PollResponse)
        """Called by a host. Waits until there is a step, a withdrawal or a new release for the host, and
        assigns the steps to it. An empty response is a success, and a cancelled poll is assigned
        nothing. Safe to retry with `confirm`, because the steps of a lost response are offered again;
        without it they time out. Fails with INVALID_REQUEST for a value out of range, and with
        WORKFLOW_NOT_FOUND if it requests steps, none of `workflows` exists, and there is no new
        withdrawal or release. A host's first `heartbeat_timeout`, here or in `Report`, fails with
        LIMIT_REACHED if too many hosts have one."""
        self.report = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.HostService/Report", v1.ReportRequest, v1.ReportResponse)
        """Called by a host. Records the status of its steps, confirms releases, and counts as a heartbeat
        even when empty. Safe to retry: a repeated report changes nothing. A stale token does not fail
        the call; its outcome gives the cause. Fails with INVALID_REQUEST, and then records nothing.
        `poll` fails the call with WORKFLOW_NOT_FOUND only if `reports` and `released_run_ids` are both
        empty."""
        self.leave = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.HostService/Leave", v1.LeaveRequest, v1.LeaveResponse)
        """Called by a host as it exits. Its assigned steps fail as HOST_LOST, offers that it has not
        accepted go to other hosts, and its releases count as confirmed. Safe to retry. Fails with
        INVALID_REQUEST for an invalid `host_id`."""


class AsyncLeaseService:
    """Registers run bots with the tree service, so that the send and tool policies can check them, and
    resolves the bots that workflows, runs and cards refer to. A run bot is the temporary bot of one
    node of one run."""

    def __init__(self, transport: Transport) -> None:
        self.lease_bots = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.LeaseService/LeaseBots", v1.LeaseBotsRequest, v1.LeaseBotsResponse)
        """Called by the workflow service before a run's first step. Records each run's bots, replacing an
        earlier lease of that run with a lower `version`. A released run stays released. Safe to retry.
        Fails with INVALID_REQUEST for an empty or malformed id."""
        self.release_bots = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.LeaseService/ReleaseBots", v1.ReleaseBotsRequest, v1.ReleaseBotsResponse)
        """Called by the workflow service when runs end. Permanently revokes their bots, even if they are
        not leased yet. Safe to retry. Fails with INVALID_REQUEST for an empty or malformed id."""
        self.resolve_bots = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.LeaseService/ResolveBots", v1.ResolveBotsRequest, v1.ResolveBotsResponse)
        """Called by the workflow service. Looks up bots, including archived ones, at one revision of the
        tree. Read-only and safe to retry. Fails with INVALID_REQUEST for more than 1,024 bots."""
        self.list_tree_audit_events = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.LeaseService/ListTreeAuditEvents", v1.ListTreeAuditEventsRequest, v1.ListTreeAuditEventsResponse)
        """Called by the workflow service, for `ListAuditEvents`. Lists the tree service's audit events,
        newest first. Read-only and safe to retry. Fails as `ListAuditEvents` does."""
        self.set_tree_audit_retention = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.LeaseService/SetTreeAuditRetention", v1.SetTreeAuditRetentionRequest, v1.SetTreeAuditRetentionResponse)
        """Called by the workflow service, for `UpdateWorkflowSettings`. Sets the retention of the tree
        service's later audit events. Safe to retry. Fails with INVALID_REQUEST, or with NOT_PERMITTED
        if the caller is a bot."""


class AsyncNamespaceService:
    """Lists, backs up, restores and deletes whole namespaces. Each call but `ListNamespaces` acts on
    the namespace in its `copse-namespace` metadata, and each fails with NOT_PERMITTED if it has a
    `copse-caller`.
    
    Both services implement it. The workflow service, which a gateway calls, includes the tree
    service's data. The tree service covers only its own. Token revocations belong to no namespace:
    `ListRevocations` and `RestoreRevocations` copy them."""

    def __init__(self, transport: Transport) -> None:
        self.list_namespaces = _async_methods.AsyncPagedMethod(transport, "/copse.v1.NamespaceService/ListNamespaces", v1.ListNamespacesRequest, v1.ListNamespacesResponse, lambda page: page.namespaces)
        """Called by the owner. Lists namespaces by name. A token for one namespace lists only that one.
        Read-only and safe to retry. Fails with INVALID_REQUEST for an invalid name or page size."""
        self.back_up_namespace = _async_methods.AsyncServerStreamMethod(transport, "/copse.v1.NamespaceService/BackUpNamespace", v1.BackUpNamespaceRequest, v1.BackUpNamespaceResponse)
        """Called by the owner. Streams a snapshot of each core, which includes every write that was
        acknowledged before the call. The backup is complete only if the stream ends without an error.
        Changes only the audit log, and is safe to retry. Fails with NAMESPACE_LOCKED, with OVERLOADED
        if too many backups are running, and with TIMED_OUT if the client stops reading for 25 seconds."""
        self.upload_backup_block = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.NamespaceService/UploadBackupBlock", v1.UploadBackupBlockRequest, v1.UploadBackupBlockResponse)
        """Called by the owner before `RestoreNamespace`, once for each block of a backup. Stores the block
        for an hour, and does not change the namespace. Safe to retry. Fails with INVALID_REQUEST."""
        self.restore_namespace = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.NamespaceService/RestoreNamespace", v1.RestoreNamespaceRequest, v1.RestoreNamespaceResponse)
        """Called by the owner. Verifies the uploaded backup, then replaces the namespace's data with it in
        every core or in none. Audit events are merged instead. Once the replacement has begun it
        completes, even if the call or the server is interrupted. Safe to retry. Fails with
        INVALID_BACKUP, NAMESPACE_NOT_EMPTY or LIMIT_REACHED, which change nothing and invalidate the
        `operation_id`, and with NAMESPACE_LOCKED during another restore or deletion."""
        self.delete_namespace = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.NamespaceService/DeleteNamespace", v1.DeleteNamespaceRequest, v1.DeleteNamespaceResponse)
        """Called by the owner. Deletes the namespace's data in every core, except its audit events.
        Tokens stay as valid or revoked as they were, except that those of bots end with their bots.
        Once the deletion has begun it completes, even if the call or the server is interrupted. Safe to
        retry with an `operation_id`. Fails with INVALID_REQUEST, and with NAMESPACE_LOCKED during
        another restore or deletion."""


class AsyncPolicyService:
    """Decides whether a bot may message another bot, or use a tool. Checks are read-only and safe to
    retry. Each check sees every write that was acknowledged before it was sent, on any replica."""

    def __init__(self, transport: Transport) -> None:
        self.check_send = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.PolicyService/CheckSend", v1.CheckSendRequest, v1.CheckSendResponse)
        """Called by a host before it delivers a message. A denial is a successful response, not an error.
        Fails with INVALID_REQUEST for an empty `sender` or `target` or an unknown `kind`, and with
        REVISION_NOT_REACHED."""
        self.batch_check_send = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.PolicyService/BatchCheckSend", v1.BatchCheckSendRequest, v1.BatchCheckSendResponse)
        """Called by a host. Evaluates up to 10,000 checks, in order, at one revision. The whole call
        fails if `CheckSend` would fail for any of them."""
        self.stream_check_send = _async_methods.AsyncBidirectionalMethod(transport, "/copse.v1.PolicyService/StreamCheckSend", v1.CheckSendRequest, v1.CheckSendResponse)
        """Called by a host; the fastest way to check. Responds in request order. If `CheckSend` would
        fail for a request, the stream ends with that error after the earlier responses. A server that
        shuts down ends it with SHUTTING_DOWN: resend the pending checks on a new stream."""
        self.check_tool = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.PolicyService/CheckTool", v1.CheckToolRequest, v1.CheckToolResponse)
        """Called by a host before it lists a tool to a bot, and before each call of the tool. A denial is
        a successful response, not an error. Fails with INVALID_REQUEST for an empty `bot` or a
        malformed tool name."""


class AsyncTreeService:
    """Manages the roster: a namespace's bots and their positions in its trees.
    
    A `bot` or `parent` field takes an id or a name; an id takes precedence. Any call fails with
    INVALID_REQUEST for a malformed field, and with BOT_NOT_FOUND if such a field matches no bot;
    that error suggests similar names.
    RPCs described as called by a bot, a member or a root act as `copse-caller`. They fail with
    BOT_NOT_FOUND if that is not a bot's id, and with NOT_A_MEMBER if it is a remote bot. Every call
    also fails if the tool policy denies its tool to `copse-caller`; for a run bot, the reason is
    NOT_PERMITTED.
    
    A rejected call changes nothing. An `idempotency-key` makes any write safe to retry."""

    def __init__(self, transport: Transport) -> None:
        self.ensure_root = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/EnsureRoot", v1.EnsureRootRequest, v1.EnsureRootResponse)
        """Called by a host at startup. Returns the team's root. If there is none, makes the Main the
        root, or else creates a root, even with `auto_root` off. Safe to retry; concurrent callers get
        the same root."""
        self.register_bot = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/RegisterBot", v1.RegisterBotRequest, v1.RegisterBotResponse)
        """Called by a host for each of its bots. A new bot is placed under the lead of its role's group,
        else under the team's root, else it waits outside the tree. The children of a full parent are
        regrouped, which may create a lead. An existing id keeps its position, and only the fields that
        are set are updated. Safe to retry with an `id`. Fails with NAME_TAKEN."""
        self.update_bot = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/UpdateBot", v1.UpdateBotRequest, v1.UpdateBotResponse)
        """Called by a host. Updates the fields that are set. A placed bot keeps its position; placement
        of a waiting bot is retried if its role changed. Safe to retry. Fails with NAME_TAKEN."""
        self.remove_bot = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/RemoveBot", v1.RemoveBotRequest, v1.RemoveBotResponse)
        """Called by the owner. Deletes one bot. In the same commit, its children move to its parent,
        whose children are regrouped if it becomes full, or else are placed like new bots. Waiting bots
        then fill any remaining capacity. A retry fails with BOT_NOT_FOUND."""
        self.set_main = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/SetMain", v1.SetMainRequest, v1.SetMainResponse)
        """Called by a host. Makes a bot the Main. With `auto_root` it becomes the team's root, and the
        former root moves under it. Safe to retry."""
        self.get_bot = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/GetBot", v1.GetBotRequest, v1.GetBotResponse)
        """Called by anyone. Returns one bot, even if it is archived. Safe to retry."""
        self.list_bots = _async_methods.AsyncPagedMethod(transport, "/copse.v1.TreeService/ListBots", v1.ListBotsRequest, v1.ListBotsResponse, lambda page: page.bots)
        """Called by a host. Lists either the unarchived or the archived bots, oldest first. Run bots are
        never listed. Safe to retry."""
        self.find_bots = _async_methods.AsyncPagedMethod(transport, "/copse.v1.TreeService/FindBots", v1.FindBotsRequest, v1.FindBotsResponse, lambda page: page.bots)
        """Called by a bot before it creates one, or by the owner. Searches the caller's branch. Matches
        rank in this order: same role, name or role containing the query, shared words, same domain.
        Within a rank, words that are rare in the roster count most. Safe to retry. Fails with
        NOT_PERMITTED for a `parent` outside the caller's branch."""
        self.create_child = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/CreateChild", v1.CreateChildRequest, v1.CreateChildResponse)
        """Called by a member of a tree, or by the owner. Creates a bot in the caller's branch. If a bot
        there already has the role, returns that bot with `reused` set, so it is safe to retry. Fails
        with NAME_TAKEN, ID_TAKEN, LEVEL_FULL, TOO_DEEP, NOT_A_MEMBER, NOT_PERMITTED (a `parent`
        outside the caller's branch, or an `id` with a bot token) or NO_ROOT."""
        self.batch_create_children = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/BatchCreateChildren", v1.BatchCreateChildrenRequest, v1.BatchCreateChildrenResponse)
        """Called by a member of a tree, or by a host with the bots that one member requested in one turn.
        Handles each request like `CreateChild`, but new bots of the same group share a lead. A
        rejected request has an error in its result, and does not affect the others. Safe to retry.
        Fails with NOT_A_MEMBER, NOT_PERMITTED (an `id` with a bot token) or NO_ROOT."""
        self.create_team = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/CreateTeam", v1.CreateTeamRequest, v1.CreateTeamResponse)
        """Called by a member of a tree, or by the owner. Creates a lead with the members as its children,
        reusing matching bots in the caller's branch. Safe to retry. Fails with NAME_TAKEN, which lists
        every conflict, and with the errors of `CreateChild` if a new lead cannot be placed or would
        have no member."""
        self.apply_team = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/ApplyTeam", v1.ApplyTeamRequest, v1.ApplyTeamResponse)
        """Called by a host. Creates, updates and moves bots, matched by name, so that the team's tree
        contains the given one, and marks them as declared. Deletes no bot: one that is not in the
        request stays, and is placed by its role if its slot is needed. Safe to retry. Fails with
        LEVEL_FULL, TOO_DEEP, LIMIT_REACHED or NOT_PERMITTED."""
        self.list_children = _async_methods.AsyncPagedMethod(transport, "/copse.v1.TreeService/ListChildren", v1.ListChildrenRequest, v1.ListChildrenResponse, lambda page: page.children)
        """Called by a bot, or by the owner. Returns a bot's direct children, oldest first, and the tree's
        limits. `load` counts a child's open turns, `open_for` is the age of the oldest, and `stalled`
        means that age exceeds 12 minutes. Safe to retry. Fails with NOT_PERMITTED for a bot outside
        the caller's branch."""
        self.move_bot = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/MoveBot", v1.MoveBotRequest, v1.MoveBotResponse)
        """Called by a root, or by the owner. Moves a bot and its descendants under another parent,
        records the move as a reorganization, and pins the bot. Fails with INVALID_MOVE for a retry, a
        cycle or moving a root, and with LEVEL_FULL, TOO_DEEP, NOT_A_MEMBER, BOT_ARCHIVED or
        NOT_PERMITTED."""
        self.get_prompt = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/GetPrompt", v1.GetPromptRequest, v1.GetPromptResponse)
        """Called by a host. Returns the prompt block that tells a bot its position in the tree and its
        rules. The block stays byte-identical until `WatchTree` reports a change to it. Safe to retry."""
        self.link_remote = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/LinkRemote", v1.LinkRemoteRequest, v1.LinkRemoteResponse)
        """Called by a member of a tree, or by the owner. Links a remote bot as a child of the caller or
        of a descendant, where it counts toward `max_children`. The send policy is unaffected. Linking
        a handle again updates the link, so it is safe to retry. Fails with LEVEL_FULL, NOT_A_MEMBER,
        NOT_PERMITTED or NO_ROOT."""
        self.unlink_remote = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/UnlinkRemote", v1.UnlinkRemoteRequest, v1.UnlinkRemoteResponse)
        """Called by a member of a tree, or by the owner. Removes a link; waiting bots fill the freed
        capacity. A retry fails with BOT_NOT_FOUND. Also fails with NOT_PERMITTED."""
        self.record_activity = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/RecordActivity", v1.RecordActivityRequest, v1.RecordActivityResponse)
        """Called by a host at each turn. Records turn starts, turn ends and tool calls. A start or an end
        that repeats a `turn_id` changes nothing, so it is safe to retry if every turn has an id. An
        unknown bot does not fail the batch; it is listed in `unknown_bot_ids`."""
        self.get_usage = _async_methods.AsyncPagedMethod(transport, "/copse.v1.TreeService/GetUsage", v1.GetUsageRequest, v1.GetUsageResponse, lambda page: page.children)
        """Called by a bot, or by the owner. Returns the turns, tokens and cost of a bot and of each of
        its children, both individually and with their descendants. Safe to retry. Fails with
        NOT_PERMITTED for a bot outside the caller's branch."""
        self.tidy = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/Tidy", v1.TidyRequest, v1.TidyResponse)
        """Called by the owner or the team's root. Runs the daily tidy now: merges duplicate bots, marks
        and archives idle bots, and groups related bots. A retry finds nothing left to change. A large
        tidy spans several commits, and continues if the call is cancelled. Fails with NOT_PERMITTED."""
        self.list_reorgs = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/ListReorgs", v1.ListReorgsRequest, v1.ListReorgsResponse)
        """Called by a host. Returns the last five reorganizations. Safe to retry."""
        self.undo_reorg = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/UndoReorg", v1.UndoReorgRequest, v1.UndoReorgResponse)
        """Called by the owner or the team's root. Reverts a reorganization as far as the current tree
        allows, pins the bots that it restores, and lists the actions that it could not revert. Undoing
        a large tidy spans several commits, and continues if the call is cancelled. A retry fails with
        ALREADY_UNDONE. Also fails with REORG_NOT_FOUND or NOT_PERMITTED."""
        self.dismiss_reorg = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/DismissReorg", v1.DismissReorgRequest, v1.DismissReorgResponse)
        """Called by the owner or the team's root. Marks a reorganization as seen; it can still be undone.
        Safe to retry with an `id`. Fails with REORG_NOT_FOUND or NOT_PERMITTED."""
        self.restore_bot = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/RestoreBot", v1.RestoreBotRequest, v1.RestoreBotResponse)
        """Called by the owner or the team's root. Restores an archived bot under its former parent, or
        else places it like a new bot, and pins it. An unarchived bot is returned unchanged, so a retry
        by id is safe. Fails with NAME_TAKEN or NOT_PERMITTED."""
        self.get_settings = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/GetSettings", v1.GetSettingsRequest, v1.GetSettingsResponse)
        """Called by a host. Returns the namespace's settings. Safe to retry."""
        self.update_settings = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/UpdateSettings", v1.UpdateSettingsRequest, v1.UpdateSettingsResponse)
        """Called by the owner. Updates the settings that are set; waiting bots fill any new capacity.
        Safe to retry. Fails with LIMIT_ALREADY_EXCEEDED, whose message says where the limit is
        exceeded."""
        self.watch_tree = _async_methods.AsyncWatchMethod(transport, "/copse.v1.TreeService/WatchTree", v1.WatchTreeRequest, v1.WatchTreeResponse)
        """Called by a host. Streams a snapshot, unless `cursor` is set, and then every change once, in
        order. Resume with the last cursor received. Fails with CURSOR_EXPIRED or SHUTTING_DOWN."""
        self.list_tools = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/ListTools", v1.ListToolsRequest, v1.ListToolsResponse)
        """Called by anyone, and by the gateway for an MCP client. Returns which of Copse's own tools the
        caller may use, based on its token and the tool policy. A caller that is not a registered bot
        is treated as a channel agent. Read-only and safe to retry. Has no errors of its own."""
        self.issue_token = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/IssueToken", v1.IssueTokenRequest, v1.IssueTokenResponse)
        """Called by the owner or a host. Signs a token whose kind, namespaces and expiry do not exceed
        those of the caller's token. Stores only an audit event, so a retry is safe and returns another
        token. Fails with NOT_PERMITTED if the requested token exceeds the caller's, and with
        BOT_ARCHIVED or NO_KEY."""
        self.revoke_token = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/RevokeToken", v1.RevokeTokenRequest, v1.RevokeTokenResponse)
        """Called by the owner. Revokes one token or a holder's tokens, and every token that was issued
        from them. Every server rejects them within 2 seconds, and ends their streams within 4. A retry
        is safe. Fails with NOT_PERMITTED if `token` is valid beyond the caller's namespace, and with
        LIMIT_REACHED or NO_KEY."""
        self.restore_revocations = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TreeService/RestoreRevocations", v1.RestoreRevocationsRequest, v1.RestoreRevocationsResponse)
        """Called by the owner, before it restores a backup. Adds revocations that `ListRevocations`
        returned, and never shortens an existing one. Safe to retry. Fails with NOT_PERMITTED if one
        applies beyond the caller's namespace, and with INVALID_REQUEST or LIMIT_REACHED."""
        self.list_revocations = _async_methods.AsyncPagedMethod(transport, "/copse.v1.TreeService/ListRevocations", v1.ListRevocationsRequest, v1.ListRevocationsResponse, lambda page: page.revocations)
        """Called by the owner, and every second by each server. Lists the revocations: all of them, or
        those of its namespace if the caller's token is for one. Read-only and safe to retry. Fails with
        NOT_PERMITTED if it names a bot as its caller."""


class AsyncTriggerService:
    """Connects workflows to other systems: inbound webhooks start runs, and notifications report on
    them. A call that names a bot in `copse-caller` fails with NOT_PERMITTED."""

    def __init__(self, transport: Transport) -> None:
        self.set_webhook_secret = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TriggerService/SetWebhookSecret", v1.SetWebhookSecretRequest, v1.SetWebhookSecretResponse)
        """Called by the owner. Sets the secret of a workflow's `webhook`, which enables it and
        invalidates any previous secret. Safe to retry with an `idempotency-key`. Fails with
        WORKFLOW_NOT_FOUND, or with INVALID_REQUEST if the workflow has no `webhook` or the secret is
        invalid."""
        self.delete_webhook_secret = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TriggerService/DeleteWebhookSecret", v1.DeleteWebhookSecretRequest, v1.DeleteWebhookSecretResponse)
        """Called by the owner. Deletes a workflow's webhook secret, so that every delivery is rejected.
        Safe to retry. Fails with WORKFLOW_NOT_FOUND."""
        self.deliver_webhook = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TriggerService/DeliverWebhook", v1.DeliverWebhookRequest, v1.DeliverWebhookResponse)
        """Called by the gateway for each `POST /webhooks/NAMESPACE/WORKFLOW`. Verifies the signature,
        and starts a run if the payload matches. Safe to retry: a repeated delivery starts nothing.
        Fails with TOKEN_INVALID for an invalid signature or timestamp, or a workflow with no secret;
        with INVALID_REQUEST if the payload yields no valid task; with OVERLOADED above the rate limit;
        and with LIMIT_REACHED above `max_chain_length`."""
        self.save_notification_endpoint = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TriggerService/SaveNotificationEndpoint", v1.SaveNotificationEndpointRequest, v1.SaveNotificationEndpointResponse)
        """Called by the owner. Creates or replaces a notification endpoint, and keeps its pending
        notifications. Safe to retry. Fails with INVALID_REQUEST, WORKFLOW_NOT_FOUND, or LIMIT_REACHED
        above 16 endpoints."""
        self.list_notification_endpoints = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TriggerService/ListNotificationEndpoints", v1.ListNotificationEndpointsRequest, v1.ListNotificationEndpointsResponse)
        """Called by the owner. Lists every endpoint with its delivery status, ordered by id. Read-only
        and safe to retry. Has no errors of its own."""
        self.send_test_notification = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TriggerService/SendTestNotification", v1.SendTestNotificationRequest, v1.SendTestNotificationResponse)
        """Called by the owner. Enqueues a notification of type `test`. A retry without an
        `idempotency-key` enqueues another. Fails with ENDPOINT_NOT_FOUND."""
        self.delete_notification_endpoint = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.TriggerService/DeleteNotificationEndpoint", v1.DeleteNotificationEndpointRequest, v1.DeleteNotificationEndpointResponse)
        """Called by the owner. Deletes an endpoint and its pending notifications. Safe to retry with an
        `idempotency-key`. Fails with ENDPOINT_NOT_FOUND."""


class AsyncWorkflowService:
    """Defines workflows, and starts, monitors and stops their runs. Hosts execute the steps through
    `HostService`."""

    def __init__(self, transport: Transport) -> None:
        self.save_workflow = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/SaveWorkflow", v1.SaveWorkflowRequest, v1.SaveWorkflowResponse)
        """Called by the owner or a bot. Creates or fully replaces a workflow; runs in progress switch to
        the new graph. Safe to retry if the workflow has an id, because an identical save changes
        nothing. Fails with INVALID_WORKFLOW, which lists every violation, NAME_TAKEN or
        VERSION_CONFLICT. Fails with NOT_PERMITTED if the caller is a bot other than the Main, the
        author or an ancestor of the author, or if the workflow has an approval node and the caller is
        neither the owner nor its author. Only the owner may replace a workflow that has `approvers`."""
        self.apply_workflows = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/ApplyWorkflows", v1.ApplyWorkflowsRequest, v1.ApplyWorkflowsResponse)
        """Called by the owner or a bot. Saves several workflows, and deletes those that their source no
        longer has, in one commit. Each save follows the rules of `SaveWorkflow`, and calls are checked
        after all saves. Safe to retry with an `idempotency-key`. Fails as `SaveWorkflow` does, except
        that a name in use is a violation of INVALID_WORKFLOW, and with WORKFLOW_NOT_FOUND for an
        unknown id in `unchanged`."""
        self.list_workflow_versions = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/ListWorkflowVersions", v1.ListWorkflowVersionsRequest, v1.ListWorkflowVersionsResponse)
        """Called by a host. Lists the last 100 versions of a workflow, newest first. Read-only and safe
        to retry. Fails with WORKFLOW_NOT_FOUND."""
        self.get_workflow_version = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/GetWorkflowVersion", v1.GetWorkflowVersionRequest, v1.GetWorkflowVersionResponse)
        """Called by a host. Returns one version of a workflow. To roll back, pass it to `SaveWorkflow`.
        Read-only and safe to retry. Fails with WORKFLOW_NOT_FOUND, also for a version that is not in
        the history."""
        self.get_workflow = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/GetWorkflow", v1.GetWorkflowRequest, v1.GetWorkflowResponse)
        """Called by anyone. Returns one workflow. Read-only and safe to retry. Fails with
        WORKFLOW_NOT_FOUND."""
        self.list_workflows = _async_methods.AsyncPagedMethod(transport, "/copse.v1.WorkflowService/ListWorkflows", v1.ListWorkflowsRequest, v1.ListWorkflowsResponse, lambda page: page.workflows)
        """Called by anyone. Lists workflows, ordered by id. Read-only and safe to retry. Fails with
        INVALID_REQUEST for an invalid page size."""
        self.list_templates = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/ListTemplates", v1.ListTemplatesRequest, v1.ListTemplatesResponse)
        """Called by anyone. Returns the original definitions of the built-in workflows that every
        namespace starts with. Read-only and safe to retry. Has no errors of its own."""
        self.update_workflow = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/UpdateWorkflow", v1.UpdateWorkflowRequest, v1.UpdateWorkflowResponse)
        """Called by the owner or a host. Renames a workflow or changes its settings, but not its graph.
        Lowering `max_concurrent` stops no run; a new timeout applies from the next attempt. Safe to
        retry by id. Fails with WORKFLOW_NOT_FOUND, INVALID_REQUEST, NAME_TAKEN or VERSION_CONFLICT,
        and with NOT_PERMITTED if the caller is a bot other than the Main, the author or an ancestor of
        the author."""
        self.reset_workflow = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/ResetWorkflow", v1.ResetWorkflowRequest, v1.ResetWorkflowResponse)
        """Called by the owner. Ends the workflow's queued and running runs as `StopRun` would, and keeps
        them in its history. A retry completes an interrupted reset, but without an `idempotency-key`
        it also ends runs started since. Fails with WORKFLOW_NOT_FOUND."""
        self.delete_workflow = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/DeleteWorkflow", v1.DeleteWorkflowRequest, v1.DeleteWorkflowResponse)
        """Called by the owner. Resets the workflow, then deletes it with its versions and its runs. A run
        that the call stops keeps only its id, times and status. The call returns once the content is
        unreadable, unless it sets `release_pending`; the deletion completes in any case. A deleted
        built-in workflow is not recreated. Safe to retry with an `idempotency-key`. Fails with
        WORKFLOW_NOT_FOUND."""
        self.get_workflow_settings = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/GetWorkflowSettings", v1.GetWorkflowSettingsRequest, v1.GetWorkflowSettingsResponse)
        """Called by a host. Returns the namespace's workflow limits. Read-only and safe to retry. Has no
        errors of its own."""
        self.update_workflow_settings = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/UpdateWorkflowSettings", v1.UpdateWorkflowSettingsRequest, v1.UpdateWorkflowSettingsResponse)
        """Called by the owner. Updates the namespace's workflow limits. Safe to retry. Fails with
        INVALID_REQUEST, or with LIMIT_ALREADY_EXCEEDED if a workflow's `max_concurrent` exceeds the
        new ceiling. Fails with SERVICE_UNAVAILABLE, after storing the update, if the tree service does
        not confirm `audit_retention_days`."""
        self.list_audit_events = _async_methods.AsyncPagedMethod(transport, "/copse.v1.WorkflowService/ListAuditEvents", v1.ListAuditEventsRequest, v1.ListAuditEventsResponse, lambda page: page.events)
        """Called by the owner. Lists the namespace's administrative changes in both services, newest
        first. Read-only and safe to retry. Fails with INVALID_REQUEST for an invalid filter, page size
        or token, with NOT_PERMITTED if the caller is a bot, and with SERVICE_UNAVAILABLE if the tree
        service does not respond."""
        self.pause_run = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/PauseRun", v1.PauseRunRequest, v1.PauseRunResponse)
        """Called by the owner or a host. Stops offering the run's steps, and clears its deadlines;
        replies to steps already assigned are still recorded. Safe to retry. Fails with RUN_NOT_FOUND,
        or with WRONG_RUN_STATE if the run is queued, ending or finished, or was paused 1,000 times."""
        self.resume_run = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/ResumeRun", v1.ResumeRunRequest, v1.ResumeRunResponse)
        """Called by the owner or a host. Offers a paused run's steps again, and restarts each timeout.
        Safe to retry: a run that is not paused is unchanged. Fails with RUN_NOT_FOUND, or with
        WRONG_RUN_STATE if the run is queued, `release_pending` or finished."""
        self.list_lanes = _async_methods.AsyncPagedMethod(transport, "/copse.v1.WorkflowService/ListLanes", v1.ListLanesRequest, v1.ListLanesResponse, lambda page: page.lanes)
        """Called by a host. Lists each workflow's running, queued and last finished runs, ordered by
        workflow id. Read-only and safe to retry. Fails with WORKFLOW_NOT_FOUND, or with
        INVALID_REQUEST for an invalid page size."""
        self.list_run_events = _async_methods.AsyncPagedMethod(transport, "/copse.v1.WorkflowService/ListRunEvents", v1.ListRunEventsRequest, v1.ListRunEventsResponse, lambda page: page.events)
        """Called by a host. Lists a run's event log, oldest first. Read-only and safe to retry. Fails
        with RUN_NOT_FOUND, or with INVALID_REQUEST for an invalid page size or token."""
        self.list_leases = _async_methods.AsyncPagedMethod(transport, "/copse.v1.WorkflowService/ListLeases", v1.ListLeasesRequest, v1.ListLeasesResponse, lambda page: page.leases)
        """Called by a host. Lists the bots of the runs in progress, newest run first. Read-only and safe
        to retry. Fails with WORKFLOW_NOT_FOUND, or with INVALID_REQUEST for an invalid page size or
        token."""
        self.watch_runs = _async_methods.AsyncWatchMethod(transport, "/copse.v1.WorkflowService/WatchRuns", v1.WatchRunsRequest, v1.WatchRunsResponse)
        """Called by a host. Streams a snapshot of the unfinished runs, unless `cursor` is set, and then
        every change once, in order. Read-only; after any error, call again with the last cursor. Fails
        with WORKFLOW_NOT_FOUND or CURSOR_EXPIRED."""
        self.delegate_task = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/DelegateTask", v1.DelegateTaskRequest, v1.DelegateTaskResponse)
        """Called by the owner, a host or a bot. Starts a run in which a tree bot carries out a task. With
        a step's credential, the run is a child of that step, and a repeated call in one turn returns
        the same run. Otherwise safe to retry with an `idempotency-key`. Fails with BOT_NOT_FOUND,
        BOT_ARCHIVED or NO_ROOT, with NOT_PERMITTED if the send policy denies it or the bot is the
        caller's parent, and with LIMIT_REACHED on the last turn or past a limit on child runs."""
        self.start_run = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/StartRun", v1.StartRunRequest, v1.StartRunResponse)
        """Called by the owner, a host or a bot. Starts a run, or queues it if the workflow has no free
        concurrency slot. Safe to retry with an `idempotency-key`. Fails with WORKFLOW_NOT_FOUND, or
        with INVALID_REQUEST for an empty or oversized task or an unknown or missing param. Fails with
        CHAIN_TOO_DEEP if the caller's run is at the limit of `Run.chain_depth`."""
        self.ingest_card = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/IngestCard", v1.IngestCardRequest, v1.IngestCardResponse)
        """Called by a board's owner whenever a card is saved. Routes an open card to a workflow, which
        starts a run, or to a local bot, and stores the card for 180 days. Safe to retry: a card routed
        to the same target as before starts nothing. Fails with INVALID_REQUEST for an empty or
        oversized card, and with SERVICE_UNAVAILABLE if the route depends on a bot and the tree service
        does not respond."""
        self.assign_card = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/AssignCard", v1.AssignCardRequest, v1.AssignCardResponse)
        """Called by the owner or a host. Starts or queues a run of a card, or assigns the card to a local
        bot; later `IngestCard` calls keep that target. Safe to retry with an `idempotency-key`. Fails
        with CARD_NOT_FOUND, WORKFLOW_NOT_FOUND, BOT_NOT_FOUND or SERVICE_UNAVAILABLE, and with
        INVALID_REQUEST for a remote bot or a card that is not open."""
        self.list_cards = _async_methods.AsyncPagedMethod(transport, "/copse.v1.WorkflowService/ListCards", v1.ListCardsRequest, v1.ListCardsResponse, lambda page: page.cards)
        """Called by a host. Lists the cards that were open when last received, ordered by id. Read-only
        and safe to retry. Fails with INVALID_REQUEST for an invalid page size."""
        self.get_run = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/GetRun", v1.GetRunRequest, v1.GetRunResponse)
        """Called by anyone. Returns one run. A finished run is retained for 30 days. Read-only and safe
        to retry. Fails with RUN_NOT_FOUND."""
        self.wait_run = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/WaitRun", v1.WaitRunRequest, v1.WaitRunResponse)
        """Called by anyone. Returns the run when it is DONE or FAILED, or in its current state when
        `wait` elapses. Read-only and safe to retry. Fails with RUN_NOT_FOUND."""
        self.list_runs = _async_methods.AsyncPagedMethod(transport, "/copse.v1.WorkflowService/ListRuns", v1.ListRunsRequest, v1.ListRunsResponse, lambda page: page.runs)
        """Called by a host. Lists runs, newest first. Read-only and safe to retry. Fails with
        WORKFLOW_NOT_FOUND, or with INVALID_REQUEST for an invalid page size or token."""
        self.list_attempts = _async_methods.AsyncPagedMethod(transport, "/copse.v1.WorkflowService/ListAttempts", v1.ListAttemptsRequest, v1.ListAttemptsResponse, lambda page: page.attempts)
        """Called by a host. Lists a run's finished attempts, ordered by node id and then chronologically.
        Read-only and safe to retry. Fails with RUN_NOT_FOUND, or with INVALID_REQUEST for an invalid
        page size or token."""
        self.get_transcript = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/GetTranscript", v1.GetTranscriptRequest, v1.GetTranscriptResponse)
        """Called by a host. Returns part of an attempt's transcript, and can wait for new entries.
        Read-only and safe to retry. Fails with RUN_NOT_FOUND, or with INVALID_REQUEST for a node,
        attempt or delivery that the run does not have."""
        self.get_whole_response = _async_methods.AsyncServerStreamMethod(transport, "/copse.v1.WorkflowService/GetWholeResponse", v1.GetWholeResponseRequest, v1.GetWholeResponseResponse)
        """Called by a client with the default receive limit of 4 MiB, after a response with `omitted`
        values. Performs one read, and streams its complete encoded response in chunks. Read-only and
        safe to retry. It has the same permissions and errors as that read. Reading a step requires the
        permissions of `Poll`, and fails with WRONG_RUN_STATE once the attempt has ended."""
        self.submit_outputs = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/SubmitOutputs", v1.SubmitOutputsRequest, v1.SubmitOutputsResponse)
        """Called with a step's credential. Sets output values of that attempt, which take precedence over
        its reply's text. A later value replaces an earlier one. The step still ends with its host's
        reply. Safe to retry. Fails with INVALID_REQUEST, and stores nothing, if an output is
        undeclared or invalid, and with TOKEN_EXPIRED once the attempt has ended."""
        self.check_step = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/CheckStep", v1.CheckStepRequest, v1.CheckStepResponse)
        """Called by a gateway, before it passes a call with a step's credential to the tree service.
        Returns whether an attempt is in progress. Read-only and safe to retry."""
        self.answer_step = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/AnswerStep", v1.AnswerStepRequest, v1.AnswerStepResponse)
        """Called on behalf of a person, never by a bot. Completes an approval node, as a bot's reply
        completes any other. Safe to retry: repeating the same answer changes nothing. Fails with
        RUN_NOT_FOUND, with NOT_PERMITTED if the call has a `copse-caller` or the node's `approvers`
        exclude the token's holder, with WRONG_RUN_STATE if `attempt` is not the pending attempt, and
        with INVALID_REQUEST for an undeclared output, or for a missing or mistyped output that a
        condition reads."""
        self.retry_run = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/RetryRun", v1.RetryRunRequest, v1.RetryRunResponse)
        """Called by the owner, a host or a bot. Starts or queues a new run of a failed run's task,
        reusing its finished steps. Safe to retry with an `idempotency-key`. Fails with RUN_NOT_FOUND
        or WORKFLOW_NOT_FOUND, with WRONG_RUN_STATE unless the run is FAILED, and with BUDGET_EXHAUSTED
        if the earlier runs have spent the budget."""
        self.signal_run = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/SignalRun", v1.SignalRunRequest, v1.SignalRunResponse)
        """Called by the owner or a host. Completes one `wait` step of a run or of its descendants, or
        stores the signal until such a step starts. Safe to retry with an `idempotency-key`. Fails with
        RUN_NOT_FOUND, with WRONG_RUN_STATE if the run has ended, with INVALID_REQUEST for an unknown
        signal or invalid outputs, and with LIMIT_REACHED if the run has 100 stored signals."""
        self.stop_run = _async_methods.AsyncUnaryMethod(transport, "/copse.v1.WorkflowService/StopRun", v1.StopRunRequest, v1.StopRunResponse)
        """Called by the owner or a host. Fails the run, withdraws its steps and releases its bots. If the
        tree service does not confirm the release within 3 seconds, the run is returned with `paused`
        and `release_pending` set, and ends later with no further call. Safe to retry: a finished run
        is unchanged. Fails with RUN_NOT_FOUND."""


class AsyncServices:
    _transport: Transport

    @cached_property
    def channel(self) -> AsyncChannelService:
        return AsyncChannelService(self._transport)

    @cached_property
    def host(self) -> AsyncHostService:
        return AsyncHostService(self._transport)

    @cached_property
    def lease(self) -> AsyncLeaseService:
        return AsyncLeaseService(self._transport)

    @cached_property
    def namespace(self) -> AsyncNamespaceService:
        return AsyncNamespaceService(self._transport)

    @cached_property
    def policy(self) -> AsyncPolicyService:
        return AsyncPolicyService(self._transport)

    @cached_property
    def tree(self) -> AsyncTreeService:
        return AsyncTreeService(self._transport)

    @cached_property
    def trigger(self) -> AsyncTriggerService:
        return AsyncTriggerService(self._transport)

    @cached_property
    def workflow(self) -> AsyncWorkflowService:
        return AsyncWorkflowService(self._transport)


class ChannelService:
    """Channel protocol v3: agents split a goal into concepts (units of work), and expand concepts into
    child channels, within budgets that the server enforces.
    
    An agent is any id sent in `copse-caller`; it need not be a bot. A call without one acts as the
    namespace's owner, who has every permission and appears as the agent `(owner)`. Any member of a
    channel may read that channel's whole tree, and every successful write counts as its caller's
    heartbeat in that tree.
    
    A write that names another agent fails with NOT_PERMITTED if both are registered bots and the
    send policy denies a message from the caller to that agent. So does a run bot's write that names
    a registered bot, if `run_bot_denied_tools` contains `message_bot`.
    
    Every call that names a channel can fail with CHANNEL_NOT_FOUND or NOT_PERMITTED, every call that
    names a concept with CONCEPT_NOT_FOUND, and every write with CHANNEL_CLOSED or FENCED. Any write
    is safe to retry with an `idempotency-key`; each RPC describes what a retry does without one."""

    def __init__(self, transport: Transport) -> None:
        self.open_channel = _methods.UnaryMethod(transport, "/copse.v1.ChannelService/OpenChannel", v1.OpenChannelRequest, v1.OpenChannelResponse)
        """Called by anyone. Opens the root channel of a new tree, with the caller as its orchestrator.
        This fixes the tree's `session_id` and `status_cadence`. A retry opens another tree."""
        self.join_channel = _methods.UnaryMethod(transport, "/copse.v1.ChannelService/JoinChannel", v1.JoinChannelRequest, v1.JoinChannelResponse)
        """Called by the orchestrator of this channel or of an ancestor. Adds an agent as a member,
        changes its role or clears its `fenced` flag. Safe to retry. Fails with BUDGET_EXHAUSTED at 512
        members, and with WRONG_CONCEPT_STATE if an agent that owns an open concept here would become
        an observer."""
        self.add_concept = _methods.UnaryMethod(transport, "/copse.v1.ChannelService/AddConcept", v1.AddConceptRequest, v1.AddConceptResponse)
        """Called by any member except an observer. Adds a PROPOSED concept, and makes its owner a member.
        A retry fails with ID_TAKEN, or adds another concept if `id` is empty. Fails with
        BUDGET_EXHAUSTED at 256 concepts, and with WRONG_CONCEPT_STATE if the channel is `sealed` or
        its root concept is expanded."""
        self.start_concept = _methods.UnaryMethod(transport, "/copse.v1.ChannelService/StartConcept", v1.StartConceptRequest, v1.StartConceptResponse)
        """Called by a concept's owner. Marks the concept IN_PROGRESS. Safe to retry. Fails with
        WRONG_CONCEPT_STATE if it has ended."""
        self.spawn_channel = _methods.UnaryMethod(transport, "/copse.v1.ChannelService/SpawnChannel", v1.SpawnChannelRequest, v1.SpawnChannelResponse)
        """Called by a concept's owner or the channel's orchestrator. Expands the concept into a child
        channel, and atomically sets the concept's `expanded_into` and the child's `parent`. Fails with
        BUDGET_EXHAUSTED, which is permanent, and with WRONG_CONCEPT_STATE if the concept has ended or
        is already expanded, as on a retry."""
        self.finish_concept = _methods.UnaryMethod(transport, "/copse.v1.ChannelService/FinishConcept", v1.FinishConceptRequest, v1.FinishConceptResponse)
        """Called by a concept's owner to end it, or by the orchestrator of its channel or of an ancestor
        to abandon it. Abandoning ends all descendant concepts first. Ending a root concept closes its
        channel, and copies the status and result to the parent concept. Fails with WRONG_CONCEPT_STATE
        if the concept has ended, as on a retry, or if it would be DONE while a descendant concept is
        open."""
        self.heartbeat = _methods.UnaryMethod(transport, "/copse.v1.ChannelService/Heartbeat", v1.HeartbeatRequest, v1.HeartbeatResponse)
        """Called once every `status_cadence` by an agent that owns an open concept. Records that the
        agent is alive, and optionally its usage. Logs no event. Safe to retry, except that usage is
        counted again."""
        self.reclaim = _methods.UnaryMethod(transport, "/copse.v1.ChannelService/Reclaim", v1.ReclaimRequest, v1.ReclaimResponse)
        """Called by a member of this channel or of an ancestor, except an observer. Reassigns the
        concepts that presumed-dead agents own in a reclaimable concept's subtree, and fences those
        agents. Only the first call succeeds; later calls and retries fail with NOT_RECLAIMABLE."""
        self.handoff = _methods.UnaryMethod(transport, "/copse.v1.ChannelService/Handoff", v1.HandoffRequest, v1.HandoffResponse)
        """Called by the `handoff_holder` or the orchestrator. Passes the handoff to a member that is not
        an observer. A retry by the former holder fails with NOT_PERMITTED."""
        self.post_event = _methods.UnaryMethod(transport, "/copse.v1.ChannelService/PostEvent", v1.PostEventRequest, v1.PostEventResponse)
        """Called by any member except an observer. Appends a STATUS, COMMS or LOG event to the channel's
        log. A retry appends another. Fails with BUDGET_EXHAUSTED if the log is full."""
        self.get_channel = _methods.UnaryMethod(transport, "/copse.v1.ChannelService/GetChannel", v1.GetChannelRequest, v1.GetChannelResponse)
        """Called by a member. Returns one channel, open or closed. Read-only and safe to retry."""
        self.get_concept = _methods.UnaryMethod(transport, "/copse.v1.ChannelService/GetConcept", v1.GetConceptRequest, v1.GetConceptResponse)
        """Called by a member. Returns one concept, with its complete `goal` and `result`. Read-only and
        safe to retry."""
        self.get_lineage = _methods.PagedMethod(transport, "/copse.v1.ChannelService/GetLineage", v1.GetLineageRequest, v1.GetLineageResponse, lambda page: page.channels)
        """Called by a member. Lists every channel in the same tree as `channel`, in the order in which
        they were opened. Read-only and safe to retry."""
        self.list_channels = _methods.PagedMethod(transport, "/copse.v1.ChannelService/ListChannels", v1.ListChannelsRequest, v1.ListChannelsResponse, lambda page: page.channels)
        """Called by anyone. Lists the channels that the caller may read. Read-only and safe to retry.
        Fails only on an invalid request."""
        self.list_concepts = _methods.PagedMethod(transport, "/copse.v1.ChannelService/ListConcepts", v1.ListConceptsRequest, v1.ListConceptsResponse, lambda page: page.concepts)
        """Called by anyone: by an agent to find its work, or by a supervisor to find reclaimable
        concepts. Lists the open concepts that the caller may read. Read-only and safe to retry. Fails
        only on an invalid request."""
        self.list_events = _methods.PagedMethod(transport, "/copse.v1.ChannelService/ListEvents", v1.ListEventsRequest, v1.ListEventsResponse, lambda page: page.events)
        """Called by a member. Lists a channel's events, oldest first. Read-only and safe to retry."""
        self.watch_channel = _methods.WatchMethod(transport, "/copse.v1.ChannelService/WatchChannel", v1.WatchChannelRequest, v1.WatchChannelResponse)
        """Called by a member. Streams a snapshot of a channel or its subtree, and then every event once,
        in order, until the channel closes. Read-only. After a disconnection, call again with the last
        cursor, which can fail with CURSOR_EXPIRED."""


class HostService:
    """The protocol by which a host, the program that runs bots, receives steps and reports their
    results. The RPCs are unary, so a script with curl can be a host, and batched, for throughput."""

    def __init__(self, transport: Transport) -> None:
        self.poll = _methods.UnaryMethod(transport, "/copse.v1.HostService/Poll", v1.PollRequest, v1.PollResponse)
        """Called by a host. Waits until there is a step, a withdrawal or a new release for the host, and
        assigns the steps to it. An empty response is a success, and a cancelled poll is assigned
        nothing. Safe to retry with `confirm`, because the steps of a lost response are offered again;
        without it they time out. Fails with INVALID_REQUEST for a value out of range, and with
        WORKFLOW_NOT_FOUND if it requests steps, none of `workflows` exists, and there is no new
        withdrawal or release. A host's first `heartbeat_timeout`, here or in `Report`, fails with
        LIMIT_REACHED if too many hosts have one."""
        self.report = _methods.UnaryMethod(transport, "/copse.v1.HostService/Report", v1.ReportRequest, v1.ReportResponse)
        """Called by a host. Records the status of its steps, confirms releases, and counts as a heartbeat
        even when empty. Safe to retry: a repeated report changes nothing. A stale token does not fail
        the call; its outcome gives the cause. Fails with INVALID_REQUEST, and then records nothing.
        `poll` fails the call with WORKFLOW_NOT_FOUND only if `reports` and `released_run_ids` are both
        empty."""
        self.leave = _methods.UnaryMethod(transport, "/copse.v1.HostService/Leave", v1.LeaveRequest, v1.LeaveResponse)
        """Called by a host as it exits. Its assigned steps fail as HOST_LOST, offers that it has not
        accepted go to other hosts, and its releases count as confirmed. Safe to retry. Fails with
        INVALID_REQUEST for an invalid `host_id`."""


class LeaseService:
    """Registers run bots with the tree service, so that the send and tool policies can check them, and
    resolves the bots that workflows, runs and cards refer to. A run bot is the temporary bot of one
    node of one run."""

    def __init__(self, transport: Transport) -> None:
        self.lease_bots = _methods.UnaryMethod(transport, "/copse.v1.LeaseService/LeaseBots", v1.LeaseBotsRequest, v1.LeaseBotsResponse)
        """Called by the workflow service before a run's first step. Records each run's bots, replacing an
        earlier lease of that run with a lower `version`. A released run stays released. Safe to retry.
        Fails with INVALID_REQUEST for an empty or malformed id."""
        self.release_bots = _methods.UnaryMethod(transport, "/copse.v1.LeaseService/ReleaseBots", v1.ReleaseBotsRequest, v1.ReleaseBotsResponse)
        """Called by the workflow service when runs end. Permanently revokes their bots, even if they are
        not leased yet. Safe to retry. Fails with INVALID_REQUEST for an empty or malformed id."""
        self.resolve_bots = _methods.UnaryMethod(transport, "/copse.v1.LeaseService/ResolveBots", v1.ResolveBotsRequest, v1.ResolveBotsResponse)
        """Called by the workflow service. Looks up bots, including archived ones, at one revision of the
        tree. Read-only and safe to retry. Fails with INVALID_REQUEST for more than 1,024 bots."""
        self.list_tree_audit_events = _methods.UnaryMethod(transport, "/copse.v1.LeaseService/ListTreeAuditEvents", v1.ListTreeAuditEventsRequest, v1.ListTreeAuditEventsResponse)
        """Called by the workflow service, for `ListAuditEvents`. Lists the tree service's audit events,
        newest first. Read-only and safe to retry. Fails as `ListAuditEvents` does."""
        self.set_tree_audit_retention = _methods.UnaryMethod(transport, "/copse.v1.LeaseService/SetTreeAuditRetention", v1.SetTreeAuditRetentionRequest, v1.SetTreeAuditRetentionResponse)
        """Called by the workflow service, for `UpdateWorkflowSettings`. Sets the retention of the tree
        service's later audit events. Safe to retry. Fails with INVALID_REQUEST, or with NOT_PERMITTED
        if the caller is a bot."""


class NamespaceService:
    """Lists, backs up, restores and deletes whole namespaces. Each call but `ListNamespaces` acts on
    the namespace in its `copse-namespace` metadata, and each fails with NOT_PERMITTED if it has a
    `copse-caller`.
    
    Both services implement it. The workflow service, which a gateway calls, includes the tree
    service's data. The tree service covers only its own. Token revocations belong to no namespace:
    `ListRevocations` and `RestoreRevocations` copy them."""

    def __init__(self, transport: Transport) -> None:
        self.list_namespaces = _methods.PagedMethod(transport, "/copse.v1.NamespaceService/ListNamespaces", v1.ListNamespacesRequest, v1.ListNamespacesResponse, lambda page: page.namespaces)
        """Called by the owner. Lists namespaces by name. A token for one namespace lists only that one.
        Read-only and safe to retry. Fails with INVALID_REQUEST for an invalid name or page size."""
        self.back_up_namespace = _methods.ServerStreamMethod(transport, "/copse.v1.NamespaceService/BackUpNamespace", v1.BackUpNamespaceRequest, v1.BackUpNamespaceResponse)
        """Called by the owner. Streams a snapshot of each core, which includes every write that was
        acknowledged before the call. The backup is complete only if the stream ends without an error.
        Changes only the audit log, and is safe to retry. Fails with NAMESPACE_LOCKED, with OVERLOADED
        if too many backups are running, and with TIMED_OUT if the client stops reading for 25 seconds."""
        self.upload_backup_block = _methods.UnaryMethod(transport, "/copse.v1.NamespaceService/UploadBackupBlock", v1.UploadBackupBlockRequest, v1.UploadBackupBlockResponse)
        """Called by the owner before `RestoreNamespace`, once for each block of a backup. Stores the block
        for an hour, and does not change the namespace. Safe to retry. Fails with INVALID_REQUEST."""
        self.restore_namespace = _methods.UnaryMethod(transport, "/copse.v1.NamespaceService/RestoreNamespace", v1.RestoreNamespaceRequest, v1.RestoreNamespaceResponse)
        """Called by the owner. Verifies the uploaded backup, then replaces the namespace's data with it in
        every core or in none. Audit events are merged instead. Once the replacement has begun it
        completes, even if the call or the server is interrupted. Safe to retry. Fails with
        INVALID_BACKUP, NAMESPACE_NOT_EMPTY or LIMIT_REACHED, which change nothing and invalidate the
        `operation_id`, and with NAMESPACE_LOCKED during another restore or deletion."""
        self.delete_namespace = _methods.UnaryMethod(transport, "/copse.v1.NamespaceService/DeleteNamespace", v1.DeleteNamespaceRequest, v1.DeleteNamespaceResponse)
        """Called by the owner. Deletes the namespace's data in every core, except its audit events.
        Tokens stay as valid or revoked as they were, except that those of bots end with their bots.
        Once the deletion has begun it completes, even if the call or the server is interrupted. Safe to
        retry with an `operation_id`. Fails with INVALID_REQUEST, and with NAMESPACE_LOCKED during
        another restore or deletion."""


class PolicyService:
    """Decides whether a bot may message another bot, or use a tool. Checks are read-only and safe to
    retry. Each check sees every write that was acknowledged before it was sent, on any replica."""

    def __init__(self, transport: Transport) -> None:
        self.check_send = _methods.UnaryMethod(transport, "/copse.v1.PolicyService/CheckSend", v1.CheckSendRequest, v1.CheckSendResponse)
        """Called by a host before it delivers a message. A denial is a successful response, not an error.
        Fails with INVALID_REQUEST for an empty `sender` or `target` or an unknown `kind`, and with
        REVISION_NOT_REACHED."""
        self.batch_check_send = _methods.UnaryMethod(transport, "/copse.v1.PolicyService/BatchCheckSend", v1.BatchCheckSendRequest, v1.BatchCheckSendResponse)
        """Called by a host. Evaluates up to 10,000 checks, in order, at one revision. The whole call
        fails if `CheckSend` would fail for any of them."""
        self.stream_check_send = _methods.BidirectionalMethod(transport, "/copse.v1.PolicyService/StreamCheckSend", v1.CheckSendRequest, v1.CheckSendResponse)
        """Called by a host; the fastest way to check. Responds in request order. If `CheckSend` would
        fail for a request, the stream ends with that error after the earlier responses. A server that
        shuts down ends it with SHUTTING_DOWN: resend the pending checks on a new stream."""
        self.check_tool = _methods.UnaryMethod(transport, "/copse.v1.PolicyService/CheckTool", v1.CheckToolRequest, v1.CheckToolResponse)
        """Called by a host before it lists a tool to a bot, and before each call of the tool. A denial is
        a successful response, not an error. Fails with INVALID_REQUEST for an empty `bot` or a
        malformed tool name."""


class TreeService:
    """Manages the roster: a namespace's bots and their positions in its trees.
    
    A `bot` or `parent` field takes an id or a name; an id takes precedence. Any call fails with
    INVALID_REQUEST for a malformed field, and with BOT_NOT_FOUND if such a field matches no bot;
    that error suggests similar names.
    RPCs described as called by a bot, a member or a root act as `copse-caller`. They fail with
    BOT_NOT_FOUND if that is not a bot's id, and with NOT_A_MEMBER if it is a remote bot. Every call
    also fails if the tool policy denies its tool to `copse-caller`; for a run bot, the reason is
    NOT_PERMITTED.
    
    A rejected call changes nothing. An `idempotency-key` makes any write safe to retry."""

    def __init__(self, transport: Transport) -> None:
        self.ensure_root = _methods.UnaryMethod(transport, "/copse.v1.TreeService/EnsureRoot", v1.EnsureRootRequest, v1.EnsureRootResponse)
        """Called by a host at startup. Returns the team's root. If there is none, makes the Main the
        root, or else creates a root, even with `auto_root` off. Safe to retry; concurrent callers get
        the same root."""
        self.register_bot = _methods.UnaryMethod(transport, "/copse.v1.TreeService/RegisterBot", v1.RegisterBotRequest, v1.RegisterBotResponse)
        """Called by a host for each of its bots. A new bot is placed under the lead of its role's group,
        else under the team's root, else it waits outside the tree. The children of a full parent are
        regrouped, which may create a lead. An existing id keeps its position, and only the fields that
        are set are updated. Safe to retry with an `id`. Fails with NAME_TAKEN."""
        self.update_bot = _methods.UnaryMethod(transport, "/copse.v1.TreeService/UpdateBot", v1.UpdateBotRequest, v1.UpdateBotResponse)
        """Called by a host. Updates the fields that are set. A placed bot keeps its position; placement
        of a waiting bot is retried if its role changed. Safe to retry. Fails with NAME_TAKEN."""
        self.remove_bot = _methods.UnaryMethod(transport, "/copse.v1.TreeService/RemoveBot", v1.RemoveBotRequest, v1.RemoveBotResponse)
        """Called by the owner. Deletes one bot. In the same commit, its children move to its parent,
        whose children are regrouped if it becomes full, or else are placed like new bots. Waiting bots
        then fill any remaining capacity. A retry fails with BOT_NOT_FOUND."""
        self.set_main = _methods.UnaryMethod(transport, "/copse.v1.TreeService/SetMain", v1.SetMainRequest, v1.SetMainResponse)
        """Called by a host. Makes a bot the Main. With `auto_root` it becomes the team's root, and the
        former root moves under it. Safe to retry."""
        self.get_bot = _methods.UnaryMethod(transport, "/copse.v1.TreeService/GetBot", v1.GetBotRequest, v1.GetBotResponse)
        """Called by anyone. Returns one bot, even if it is archived. Safe to retry."""
        self.list_bots = _methods.PagedMethod(transport, "/copse.v1.TreeService/ListBots", v1.ListBotsRequest, v1.ListBotsResponse, lambda page: page.bots)
        """Called by a host. Lists either the unarchived or the archived bots, oldest first. Run bots are
        never listed. Safe to retry."""
        self.find_bots = _methods.PagedMethod(transport, "/copse.v1.TreeService/FindBots", v1.FindBotsRequest, v1.FindBotsResponse, lambda page: page.bots)
        """Called by a bot before it creates one, or by the owner. Searches the caller's branch. Matches
        rank in this order: same role, name or role containing the query, shared words, same domain.
        Within a rank, words that are rare in the roster count most. Safe to retry. Fails with
        NOT_PERMITTED for a `parent` outside the caller's branch."""
        self.create_child = _methods.UnaryMethod(transport, "/copse.v1.TreeService/CreateChild", v1.CreateChildRequest, v1.CreateChildResponse)
        """Called by a member of a tree, or by the owner. Creates a bot in the caller's branch. If a bot
        there already has the role, returns that bot with `reused` set, so it is safe to retry. Fails
        with NAME_TAKEN, ID_TAKEN, LEVEL_FULL, TOO_DEEP, NOT_A_MEMBER, NOT_PERMITTED (a `parent`
        outside the caller's branch, or an `id` with a bot token) or NO_ROOT."""
        self.batch_create_children = _methods.UnaryMethod(transport, "/copse.v1.TreeService/BatchCreateChildren", v1.BatchCreateChildrenRequest, v1.BatchCreateChildrenResponse)
        """Called by a member of a tree, or by a host with the bots that one member requested in one turn.
        Handles each request like `CreateChild`, but new bots of the same group share a lead. A
        rejected request has an error in its result, and does not affect the others. Safe to retry.
        Fails with NOT_A_MEMBER, NOT_PERMITTED (an `id` with a bot token) or NO_ROOT."""
        self.create_team = _methods.UnaryMethod(transport, "/copse.v1.TreeService/CreateTeam", v1.CreateTeamRequest, v1.CreateTeamResponse)
        """Called by a member of a tree, or by the owner. Creates a lead with the members as its children,
        reusing matching bots in the caller's branch. Safe to retry. Fails with NAME_TAKEN, which lists
        every conflict, and with the errors of `CreateChild` if a new lead cannot be placed or would
        have no member."""
        self.apply_team = _methods.UnaryMethod(transport, "/copse.v1.TreeService/ApplyTeam", v1.ApplyTeamRequest, v1.ApplyTeamResponse)
        """Called by a host. Creates, updates and moves bots, matched by name, so that the team's tree
        contains the given one, and marks them as declared. Deletes no bot: one that is not in the
        request stays, and is placed by its role if its slot is needed. Safe to retry. Fails with
        LEVEL_FULL, TOO_DEEP, LIMIT_REACHED or NOT_PERMITTED."""
        self.list_children = _methods.PagedMethod(transport, "/copse.v1.TreeService/ListChildren", v1.ListChildrenRequest, v1.ListChildrenResponse, lambda page: page.children)
        """Called by a bot, or by the owner. Returns a bot's direct children, oldest first, and the tree's
        limits. `load` counts a child's open turns, `open_for` is the age of the oldest, and `stalled`
        means that age exceeds 12 minutes. Safe to retry. Fails with NOT_PERMITTED for a bot outside
        the caller's branch."""
        self.move_bot = _methods.UnaryMethod(transport, "/copse.v1.TreeService/MoveBot", v1.MoveBotRequest, v1.MoveBotResponse)
        """Called by a root, or by the owner. Moves a bot and its descendants under another parent,
        records the move as a reorganization, and pins the bot. Fails with INVALID_MOVE for a retry, a
        cycle or moving a root, and with LEVEL_FULL, TOO_DEEP, NOT_A_MEMBER, BOT_ARCHIVED or
        NOT_PERMITTED."""
        self.get_prompt = _methods.UnaryMethod(transport, "/copse.v1.TreeService/GetPrompt", v1.GetPromptRequest, v1.GetPromptResponse)
        """Called by a host. Returns the prompt block that tells a bot its position in the tree and its
        rules. The block stays byte-identical until `WatchTree` reports a change to it. Safe to retry."""
        self.link_remote = _methods.UnaryMethod(transport, "/copse.v1.TreeService/LinkRemote", v1.LinkRemoteRequest, v1.LinkRemoteResponse)
        """Called by a member of a tree, or by the owner. Links a remote bot as a child of the caller or
        of a descendant, where it counts toward `max_children`. The send policy is unaffected. Linking
        a handle again updates the link, so it is safe to retry. Fails with LEVEL_FULL, NOT_A_MEMBER,
        NOT_PERMITTED or NO_ROOT."""
        self.unlink_remote = _methods.UnaryMethod(transport, "/copse.v1.TreeService/UnlinkRemote", v1.UnlinkRemoteRequest, v1.UnlinkRemoteResponse)
        """Called by a member of a tree, or by the owner. Removes a link; waiting bots fill the freed
        capacity. A retry fails with BOT_NOT_FOUND. Also fails with NOT_PERMITTED."""
        self.record_activity = _methods.UnaryMethod(transport, "/copse.v1.TreeService/RecordActivity", v1.RecordActivityRequest, v1.RecordActivityResponse)
        """Called by a host at each turn. Records turn starts, turn ends and tool calls. A start or an end
        that repeats a `turn_id` changes nothing, so it is safe to retry if every turn has an id. An
        unknown bot does not fail the batch; it is listed in `unknown_bot_ids`."""
        self.get_usage = _methods.PagedMethod(transport, "/copse.v1.TreeService/GetUsage", v1.GetUsageRequest, v1.GetUsageResponse, lambda page: page.children)
        """Called by a bot, or by the owner. Returns the turns, tokens and cost of a bot and of each of
        its children, both individually and with their descendants. Safe to retry. Fails with
        NOT_PERMITTED for a bot outside the caller's branch."""
        self.tidy = _methods.UnaryMethod(transport, "/copse.v1.TreeService/Tidy", v1.TidyRequest, v1.TidyResponse)
        """Called by the owner or the team's root. Runs the daily tidy now: merges duplicate bots, marks
        and archives idle bots, and groups related bots. A retry finds nothing left to change. A large
        tidy spans several commits, and continues if the call is cancelled. Fails with NOT_PERMITTED."""
        self.list_reorgs = _methods.UnaryMethod(transport, "/copse.v1.TreeService/ListReorgs", v1.ListReorgsRequest, v1.ListReorgsResponse)
        """Called by a host. Returns the last five reorganizations. Safe to retry."""
        self.undo_reorg = _methods.UnaryMethod(transport, "/copse.v1.TreeService/UndoReorg", v1.UndoReorgRequest, v1.UndoReorgResponse)
        """Called by the owner or the team's root. Reverts a reorganization as far as the current tree
        allows, pins the bots that it restores, and lists the actions that it could not revert. Undoing
        a large tidy spans several commits, and continues if the call is cancelled. A retry fails with
        ALREADY_UNDONE. Also fails with REORG_NOT_FOUND or NOT_PERMITTED."""
        self.dismiss_reorg = _methods.UnaryMethod(transport, "/copse.v1.TreeService/DismissReorg", v1.DismissReorgRequest, v1.DismissReorgResponse)
        """Called by the owner or the team's root. Marks a reorganization as seen; it can still be undone.
        Safe to retry with an `id`. Fails with REORG_NOT_FOUND or NOT_PERMITTED."""
        self.restore_bot = _methods.UnaryMethod(transport, "/copse.v1.TreeService/RestoreBot", v1.RestoreBotRequest, v1.RestoreBotResponse)
        """Called by the owner or the team's root. Restores an archived bot under its former parent, or
        else places it like a new bot, and pins it. An unarchived bot is returned unchanged, so a retry
        by id is safe. Fails with NAME_TAKEN or NOT_PERMITTED."""
        self.get_settings = _methods.UnaryMethod(transport, "/copse.v1.TreeService/GetSettings", v1.GetSettingsRequest, v1.GetSettingsResponse)
        """Called by a host. Returns the namespace's settings. Safe to retry."""
        self.update_settings = _methods.UnaryMethod(transport, "/copse.v1.TreeService/UpdateSettings", v1.UpdateSettingsRequest, v1.UpdateSettingsResponse)
        """Called by the owner. Updates the settings that are set; waiting bots fill any new capacity.
        Safe to retry. Fails with LIMIT_ALREADY_EXCEEDED, whose message says where the limit is
        exceeded."""
        self.watch_tree = _methods.WatchMethod(transport, "/copse.v1.TreeService/WatchTree", v1.WatchTreeRequest, v1.WatchTreeResponse)
        """Called by a host. Streams a snapshot, unless `cursor` is set, and then every change once, in
        order. Resume with the last cursor received. Fails with CURSOR_EXPIRED or SHUTTING_DOWN."""
        self.list_tools = _methods.UnaryMethod(transport, "/copse.v1.TreeService/ListTools", v1.ListToolsRequest, v1.ListToolsResponse)
        """Called by anyone, and by the gateway for an MCP client. Returns which of Copse's own tools the
        caller may use, based on its token and the tool policy. A caller that is not a registered bot
        is treated as a channel agent. Read-only and safe to retry. Has no errors of its own."""
        self.issue_token = _methods.UnaryMethod(transport, "/copse.v1.TreeService/IssueToken", v1.IssueTokenRequest, v1.IssueTokenResponse)
        """Called by the owner or a host. Signs a token whose kind, namespaces and expiry do not exceed
        those of the caller's token. Stores only an audit event, so a retry is safe and returns another
        token. Fails with NOT_PERMITTED if the requested token exceeds the caller's, and with
        BOT_ARCHIVED or NO_KEY."""
        self.revoke_token = _methods.UnaryMethod(transport, "/copse.v1.TreeService/RevokeToken", v1.RevokeTokenRequest, v1.RevokeTokenResponse)
        """Called by the owner. Revokes one token or a holder's tokens, and every token that was issued
        from them. Every server rejects them within 2 seconds, and ends their streams within 4. A retry
        is safe. Fails with NOT_PERMITTED if `token` is valid beyond the caller's namespace, and with
        LIMIT_REACHED or NO_KEY."""
        self.restore_revocations = _methods.UnaryMethod(transport, "/copse.v1.TreeService/RestoreRevocations", v1.RestoreRevocationsRequest, v1.RestoreRevocationsResponse)
        """Called by the owner, before it restores a backup. Adds revocations that `ListRevocations`
        returned, and never shortens an existing one. Safe to retry. Fails with NOT_PERMITTED if one
        applies beyond the caller's namespace, and with INVALID_REQUEST or LIMIT_REACHED."""
        self.list_revocations = _methods.PagedMethod(transport, "/copse.v1.TreeService/ListRevocations", v1.ListRevocationsRequest, v1.ListRevocationsResponse, lambda page: page.revocations)
        """Called by the owner, and every second by each server. Lists the revocations: all of them, or
        those of its namespace if the caller's token is for one. Read-only and safe to retry. Fails with
        NOT_PERMITTED if it names a bot as its caller."""


class TriggerService:
    """Connects workflows to other systems: inbound webhooks start runs, and notifications report on
    them. A call that names a bot in `copse-caller` fails with NOT_PERMITTED."""

    def __init__(self, transport: Transport) -> None:
        self.set_webhook_secret = _methods.UnaryMethod(transport, "/copse.v1.TriggerService/SetWebhookSecret", v1.SetWebhookSecretRequest, v1.SetWebhookSecretResponse)
        """Called by the owner. Sets the secret of a workflow's `webhook`, which enables it and
        invalidates any previous secret. Safe to retry with an `idempotency-key`. Fails with
        WORKFLOW_NOT_FOUND, or with INVALID_REQUEST if the workflow has no `webhook` or the secret is
        invalid."""
        self.delete_webhook_secret = _methods.UnaryMethod(transport, "/copse.v1.TriggerService/DeleteWebhookSecret", v1.DeleteWebhookSecretRequest, v1.DeleteWebhookSecretResponse)
        """Called by the owner. Deletes a workflow's webhook secret, so that every delivery is rejected.
        Safe to retry. Fails with WORKFLOW_NOT_FOUND."""
        self.deliver_webhook = _methods.UnaryMethod(transport, "/copse.v1.TriggerService/DeliverWebhook", v1.DeliverWebhookRequest, v1.DeliverWebhookResponse)
        """Called by the gateway for each `POST /webhooks/NAMESPACE/WORKFLOW`. Verifies the signature,
        and starts a run if the payload matches. Safe to retry: a repeated delivery starts nothing.
        Fails with TOKEN_INVALID for an invalid signature or timestamp, or a workflow with no secret;
        with INVALID_REQUEST if the payload yields no valid task; with OVERLOADED above the rate limit;
        and with LIMIT_REACHED above `max_chain_length`."""
        self.save_notification_endpoint = _methods.UnaryMethod(transport, "/copse.v1.TriggerService/SaveNotificationEndpoint", v1.SaveNotificationEndpointRequest, v1.SaveNotificationEndpointResponse)
        """Called by the owner. Creates or replaces a notification endpoint, and keeps its pending
        notifications. Safe to retry. Fails with INVALID_REQUEST, WORKFLOW_NOT_FOUND, or LIMIT_REACHED
        above 16 endpoints."""
        self.list_notification_endpoints = _methods.UnaryMethod(transport, "/copse.v1.TriggerService/ListNotificationEndpoints", v1.ListNotificationEndpointsRequest, v1.ListNotificationEndpointsResponse)
        """Called by the owner. Lists every endpoint with its delivery status, ordered by id. Read-only
        and safe to retry. Has no errors of its own."""
        self.send_test_notification = _methods.UnaryMethod(transport, "/copse.v1.TriggerService/SendTestNotification", v1.SendTestNotificationRequest, v1.SendTestNotificationResponse)
        """Called by the owner. Enqueues a notification of type `test`. A retry without an
        `idempotency-key` enqueues another. Fails with ENDPOINT_NOT_FOUND."""
        self.delete_notification_endpoint = _methods.UnaryMethod(transport, "/copse.v1.TriggerService/DeleteNotificationEndpoint", v1.DeleteNotificationEndpointRequest, v1.DeleteNotificationEndpointResponse)
        """Called by the owner. Deletes an endpoint and its pending notifications. Safe to retry with an
        `idempotency-key`. Fails with ENDPOINT_NOT_FOUND."""


class WorkflowService:
    """Defines workflows, and starts, monitors and stops their runs. Hosts execute the steps through
    `HostService`."""

    def __init__(self, transport: Transport) -> None:
        self.save_workflow = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/SaveWorkflow", v1.SaveWorkflowRequest, v1.SaveWorkflowResponse)
        """Called by the owner or a bot. Creates or fully replaces a workflow; runs in progress switch to
        the new graph. Safe to retry if the workflow has an id, because an identical save changes
        nothing. Fails with INVALID_WORKFLOW, which lists every violation, NAME_TAKEN or
        VERSION_CONFLICT. Fails with NOT_PERMITTED if the caller is a bot other than the Main, the
        author or an ancestor of the author, or if the workflow has an approval node and the caller is
        neither the owner nor its author. Only the owner may replace a workflow that has `approvers`."""
        self.apply_workflows = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/ApplyWorkflows", v1.ApplyWorkflowsRequest, v1.ApplyWorkflowsResponse)
        """Called by the owner or a bot. Saves several workflows, and deletes those that their source no
        longer has, in one commit. Each save follows the rules of `SaveWorkflow`, and calls are checked
        after all saves. Safe to retry with an `idempotency-key`. Fails as `SaveWorkflow` does, except
        that a name in use is a violation of INVALID_WORKFLOW, and with WORKFLOW_NOT_FOUND for an
        unknown id in `unchanged`."""
        self.list_workflow_versions = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/ListWorkflowVersions", v1.ListWorkflowVersionsRequest, v1.ListWorkflowVersionsResponse)
        """Called by a host. Lists the last 100 versions of a workflow, newest first. Read-only and safe
        to retry. Fails with WORKFLOW_NOT_FOUND."""
        self.get_workflow_version = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/GetWorkflowVersion", v1.GetWorkflowVersionRequest, v1.GetWorkflowVersionResponse)
        """Called by a host. Returns one version of a workflow. To roll back, pass it to `SaveWorkflow`.
        Read-only and safe to retry. Fails with WORKFLOW_NOT_FOUND, also for a version that is not in
        the history."""
        self.get_workflow = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/GetWorkflow", v1.GetWorkflowRequest, v1.GetWorkflowResponse)
        """Called by anyone. Returns one workflow. Read-only and safe to retry. Fails with
        WORKFLOW_NOT_FOUND."""
        self.list_workflows = _methods.PagedMethod(transport, "/copse.v1.WorkflowService/ListWorkflows", v1.ListWorkflowsRequest, v1.ListWorkflowsResponse, lambda page: page.workflows)
        """Called by anyone. Lists workflows, ordered by id. Read-only and safe to retry. Fails with
        INVALID_REQUEST for an invalid page size."""
        self.list_templates = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/ListTemplates", v1.ListTemplatesRequest, v1.ListTemplatesResponse)
        """Called by anyone. Returns the original definitions of the built-in workflows that every
        namespace starts with. Read-only and safe to retry. Has no errors of its own."""
        self.update_workflow = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/UpdateWorkflow", v1.UpdateWorkflowRequest, v1.UpdateWorkflowResponse)
        """Called by the owner or a host. Renames a workflow or changes its settings, but not its graph.
        Lowering `max_concurrent` stops no run; a new timeout applies from the next attempt. Safe to
        retry by id. Fails with WORKFLOW_NOT_FOUND, INVALID_REQUEST, NAME_TAKEN or VERSION_CONFLICT,
        and with NOT_PERMITTED if the caller is a bot other than the Main, the author or an ancestor of
        the author."""
        self.reset_workflow = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/ResetWorkflow", v1.ResetWorkflowRequest, v1.ResetWorkflowResponse)
        """Called by the owner. Ends the workflow's queued and running runs as `StopRun` would, and keeps
        them in its history. A retry completes an interrupted reset, but without an `idempotency-key`
        it also ends runs started since. Fails with WORKFLOW_NOT_FOUND."""
        self.delete_workflow = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/DeleteWorkflow", v1.DeleteWorkflowRequest, v1.DeleteWorkflowResponse)
        """Called by the owner. Resets the workflow, then deletes it with its versions and its runs. A run
        that the call stops keeps only its id, times and status. The call returns once the content is
        unreadable, unless it sets `release_pending`; the deletion completes in any case. A deleted
        built-in workflow is not recreated. Safe to retry with an `idempotency-key`. Fails with
        WORKFLOW_NOT_FOUND."""
        self.get_workflow_settings = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/GetWorkflowSettings", v1.GetWorkflowSettingsRequest, v1.GetWorkflowSettingsResponse)
        """Called by a host. Returns the namespace's workflow limits. Read-only and safe to retry. Has no
        errors of its own."""
        self.update_workflow_settings = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/UpdateWorkflowSettings", v1.UpdateWorkflowSettingsRequest, v1.UpdateWorkflowSettingsResponse)
        """Called by the owner. Updates the namespace's workflow limits. Safe to retry. Fails with
        INVALID_REQUEST, or with LIMIT_ALREADY_EXCEEDED if a workflow's `max_concurrent` exceeds the
        new ceiling. Fails with SERVICE_UNAVAILABLE, after storing the update, if the tree service does
        not confirm `audit_retention_days`."""
        self.list_audit_events = _methods.PagedMethod(transport, "/copse.v1.WorkflowService/ListAuditEvents", v1.ListAuditEventsRequest, v1.ListAuditEventsResponse, lambda page: page.events)
        """Called by the owner. Lists the namespace's administrative changes in both services, newest
        first. Read-only and safe to retry. Fails with INVALID_REQUEST for an invalid filter, page size
        or token, with NOT_PERMITTED if the caller is a bot, and with SERVICE_UNAVAILABLE if the tree
        service does not respond."""
        self.pause_run = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/PauseRun", v1.PauseRunRequest, v1.PauseRunResponse)
        """Called by the owner or a host. Stops offering the run's steps, and clears its deadlines;
        replies to steps already assigned are still recorded. Safe to retry. Fails with RUN_NOT_FOUND,
        or with WRONG_RUN_STATE if the run is queued, ending or finished, or was paused 1,000 times."""
        self.resume_run = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/ResumeRun", v1.ResumeRunRequest, v1.ResumeRunResponse)
        """Called by the owner or a host. Offers a paused run's steps again, and restarts each timeout.
        Safe to retry: a run that is not paused is unchanged. Fails with RUN_NOT_FOUND, or with
        WRONG_RUN_STATE if the run is queued, `release_pending` or finished."""
        self.list_lanes = _methods.PagedMethod(transport, "/copse.v1.WorkflowService/ListLanes", v1.ListLanesRequest, v1.ListLanesResponse, lambda page: page.lanes)
        """Called by a host. Lists each workflow's running, queued and last finished runs, ordered by
        workflow id. Read-only and safe to retry. Fails with WORKFLOW_NOT_FOUND, or with
        INVALID_REQUEST for an invalid page size."""
        self.list_run_events = _methods.PagedMethod(transport, "/copse.v1.WorkflowService/ListRunEvents", v1.ListRunEventsRequest, v1.ListRunEventsResponse, lambda page: page.events)
        """Called by a host. Lists a run's event log, oldest first. Read-only and safe to retry. Fails
        with RUN_NOT_FOUND, or with INVALID_REQUEST for an invalid page size or token."""
        self.list_leases = _methods.PagedMethod(transport, "/copse.v1.WorkflowService/ListLeases", v1.ListLeasesRequest, v1.ListLeasesResponse, lambda page: page.leases)
        """Called by a host. Lists the bots of the runs in progress, newest run first. Read-only and safe
        to retry. Fails with WORKFLOW_NOT_FOUND, or with INVALID_REQUEST for an invalid page size or
        token."""
        self.watch_runs = _methods.WatchMethod(transport, "/copse.v1.WorkflowService/WatchRuns", v1.WatchRunsRequest, v1.WatchRunsResponse)
        """Called by a host. Streams a snapshot of the unfinished runs, unless `cursor` is set, and then
        every change once, in order. Read-only; after any error, call again with the last cursor. Fails
        with WORKFLOW_NOT_FOUND or CURSOR_EXPIRED."""
        self.delegate_task = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/DelegateTask", v1.DelegateTaskRequest, v1.DelegateTaskResponse)
        """Called by the owner, a host or a bot. Starts a run in which a tree bot carries out a task. With
        a step's credential, the run is a child of that step, and a repeated call in one turn returns
        the same run. Otherwise safe to retry with an `idempotency-key`. Fails with BOT_NOT_FOUND,
        BOT_ARCHIVED or NO_ROOT, with NOT_PERMITTED if the send policy denies it or the bot is the
        caller's parent, and with LIMIT_REACHED on the last turn or past a limit on child runs."""
        self.start_run = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/StartRun", v1.StartRunRequest, v1.StartRunResponse)
        """Called by the owner, a host or a bot. Starts a run, or queues it if the workflow has no free
        concurrency slot. Safe to retry with an `idempotency-key`. Fails with WORKFLOW_NOT_FOUND, or
        with INVALID_REQUEST for an empty or oversized task or an unknown or missing param. Fails with
        CHAIN_TOO_DEEP if the caller's run is at the limit of `Run.chain_depth`."""
        self.ingest_card = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/IngestCard", v1.IngestCardRequest, v1.IngestCardResponse)
        """Called by a board's owner whenever a card is saved. Routes an open card to a workflow, which
        starts a run, or to a local bot, and stores the card for 180 days. Safe to retry: a card routed
        to the same target as before starts nothing. Fails with INVALID_REQUEST for an empty or
        oversized card, and with SERVICE_UNAVAILABLE if the route depends on a bot and the tree service
        does not respond."""
        self.assign_card = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/AssignCard", v1.AssignCardRequest, v1.AssignCardResponse)
        """Called by the owner or a host. Starts or queues a run of a card, or assigns the card to a local
        bot; later `IngestCard` calls keep that target. Safe to retry with an `idempotency-key`. Fails
        with CARD_NOT_FOUND, WORKFLOW_NOT_FOUND, BOT_NOT_FOUND or SERVICE_UNAVAILABLE, and with
        INVALID_REQUEST for a remote bot or a card that is not open."""
        self.list_cards = _methods.PagedMethod(transport, "/copse.v1.WorkflowService/ListCards", v1.ListCardsRequest, v1.ListCardsResponse, lambda page: page.cards)
        """Called by a host. Lists the cards that were open when last received, ordered by id. Read-only
        and safe to retry. Fails with INVALID_REQUEST for an invalid page size."""
        self.get_run = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/GetRun", v1.GetRunRequest, v1.GetRunResponse)
        """Called by anyone. Returns one run. A finished run is retained for 30 days. Read-only and safe
        to retry. Fails with RUN_NOT_FOUND."""
        self.wait_run = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/WaitRun", v1.WaitRunRequest, v1.WaitRunResponse)
        """Called by anyone. Returns the run when it is DONE or FAILED, or in its current state when
        `wait` elapses. Read-only and safe to retry. Fails with RUN_NOT_FOUND."""
        self.list_runs = _methods.PagedMethod(transport, "/copse.v1.WorkflowService/ListRuns", v1.ListRunsRequest, v1.ListRunsResponse, lambda page: page.runs)
        """Called by a host. Lists runs, newest first. Read-only and safe to retry. Fails with
        WORKFLOW_NOT_FOUND, or with INVALID_REQUEST for an invalid page size or token."""
        self.list_attempts = _methods.PagedMethod(transport, "/copse.v1.WorkflowService/ListAttempts", v1.ListAttemptsRequest, v1.ListAttemptsResponse, lambda page: page.attempts)
        """Called by a host. Lists a run's finished attempts, ordered by node id and then chronologically.
        Read-only and safe to retry. Fails with RUN_NOT_FOUND, or with INVALID_REQUEST for an invalid
        page size or token."""
        self.get_transcript = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/GetTranscript", v1.GetTranscriptRequest, v1.GetTranscriptResponse)
        """Called by a host. Returns part of an attempt's transcript, and can wait for new entries.
        Read-only and safe to retry. Fails with RUN_NOT_FOUND, or with INVALID_REQUEST for a node,
        attempt or delivery that the run does not have."""
        self.get_whole_response = _methods.ServerStreamMethod(transport, "/copse.v1.WorkflowService/GetWholeResponse", v1.GetWholeResponseRequest, v1.GetWholeResponseResponse)
        """Called by a client with the default receive limit of 4 MiB, after a response with `omitted`
        values. Performs one read, and streams its complete encoded response in chunks. Read-only and
        safe to retry. It has the same permissions and errors as that read. Reading a step requires the
        permissions of `Poll`, and fails with WRONG_RUN_STATE once the attempt has ended."""
        self.submit_outputs = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/SubmitOutputs", v1.SubmitOutputsRequest, v1.SubmitOutputsResponse)
        """Called with a step's credential. Sets output values of that attempt, which take precedence over
        its reply's text. A later value replaces an earlier one. The step still ends with its host's
        reply. Safe to retry. Fails with INVALID_REQUEST, and stores nothing, if an output is
        undeclared or invalid, and with TOKEN_EXPIRED once the attempt has ended."""
        self.check_step = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/CheckStep", v1.CheckStepRequest, v1.CheckStepResponse)
        """Called by a gateway, before it passes a call with a step's credential to the tree service.
        Returns whether an attempt is in progress. Read-only and safe to retry."""
        self.answer_step = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/AnswerStep", v1.AnswerStepRequest, v1.AnswerStepResponse)
        """Called on behalf of a person, never by a bot. Completes an approval node, as a bot's reply
        completes any other. Safe to retry: repeating the same answer changes nothing. Fails with
        RUN_NOT_FOUND, with NOT_PERMITTED if the call has a `copse-caller` or the node's `approvers`
        exclude the token's holder, with WRONG_RUN_STATE if `attempt` is not the pending attempt, and
        with INVALID_REQUEST for an undeclared output, or for a missing or mistyped output that a
        condition reads."""
        self.retry_run = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/RetryRun", v1.RetryRunRequest, v1.RetryRunResponse)
        """Called by the owner, a host or a bot. Starts or queues a new run of a failed run's task,
        reusing its finished steps. Safe to retry with an `idempotency-key`. Fails with RUN_NOT_FOUND
        or WORKFLOW_NOT_FOUND, with WRONG_RUN_STATE unless the run is FAILED, and with BUDGET_EXHAUSTED
        if the earlier runs have spent the budget."""
        self.signal_run = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/SignalRun", v1.SignalRunRequest, v1.SignalRunResponse)
        """Called by the owner or a host. Completes one `wait` step of a run or of its descendants, or
        stores the signal until such a step starts. Safe to retry with an `idempotency-key`. Fails with
        RUN_NOT_FOUND, with WRONG_RUN_STATE if the run has ended, with INVALID_REQUEST for an unknown
        signal or invalid outputs, and with LIMIT_REACHED if the run has 100 stored signals."""
        self.stop_run = _methods.UnaryMethod(transport, "/copse.v1.WorkflowService/StopRun", v1.StopRunRequest, v1.StopRunResponse)
        """Called by the owner or a host. Fails the run, withdraws its steps and releases its bots. If the
        tree service does not confirm the release within 3 seconds, the run is returned with `paused`
        and `release_pending` set, and ends later with no further call. Safe to retry: a finished run
        is unchanged. Fails with RUN_NOT_FOUND."""


class Services:
    _transport: Transport

    @cached_property
    def channel(self) -> ChannelService:
        return ChannelService(self._transport)

    @cached_property
    def host(self) -> HostService:
        return HostService(self._transport)

    @cached_property
    def lease(self) -> LeaseService:
        return LeaseService(self._transport)

    @cached_property
    def namespace(self) -> NamespaceService:
        return NamespaceService(self._transport)

    @cached_property
    def policy(self) -> PolicyService:
        return PolicyService(self._transport)

    @cached_property
    def tree(self) -> TreeService:
        return TreeService(self._transport)

    @cached_property
    def trigger(self) -> TriggerService:
        return TriggerService(self._transport)

    @cached_property
    def workflow(self) -> WorkflowService:
        return WorkflowService(self._transport)
