# Generated from proto/ by sdk/python/generate.py. Do not edit.
from copse._error import CopseError


class InvalidRequestError(CopseError):
    """INVALID_ARGUMENT. A field or metadata entry is invalid; `google.rpc.BadRequest` lists each one."""

    reason = "INVALID_REQUEST"


class IdempotencyKeyReusedError(CopseError):
    """INVALID_ARGUMENT. The `idempotency-key` was first used with a different request."""

    reason = "IDEMPOTENCY_KEY_REUSED"


class NotPermittedError(CopseError):
    """PERMISSION_DENIED. The caller is not authorized for this operation."""

    reason = "NOT_PERMITTED"


class CursorExpiredError(CopseError):
    """OUT_OF_RANGE. The changes after this watch cursor are no longer stored. Watch again without a
    cursor."""

    reason = "CURSOR_EXPIRED"


class RevisionNotReachedError(CopseError):
    """FAILED_PRECONDITION. `at_least_revision` is greater than the namespace's latest revision."""

    reason = "REVISION_NOT_REACHED"


class OverloadedError(CopseError):
    """RESOURCE_EXHAUSTED. Too many calls are pending. Nothing changed; retry after a delay."""

    reason = "OVERLOADED"


class StoreUnavailableError(CopseError):
    """UNAVAILABLE. The database did not respond. A write may have been committed, so retry it with
    the same `idempotency-key`."""

    reason = "STORE_UNAVAILABLE"


class StoreFullError(CopseError):
    """RESOURCE_EXHAUSTED. The database's disk is full. Free disk space, then retry with the same
    `idempotency-key`."""

    reason = "STORE_FULL"


class StoreCorruptError(CopseError):
    """DATA_LOSS. Stored data cannot be read. Nothing changed; restore the store from a backup."""

    reason = "STORE_CORRUPT"


class StoreTooNewError(CopseError):
    """UNAVAILABLE. A newer release has migrated the store, so this server has stopped serving. Retry
    to reach another replica, and upgrade this one."""

    reason = "STORE_TOO_NEW"


class LimitReachedError(CopseError):
    """FAILED_PRECONDITION. The limit on stored resources of this kind is reached. Nothing changed."""

    reason = "LIMIT_REACHED"


class ServiceUnavailableError(CopseError):
    """UNAVAILABLE. A service that this call depends on is unreachable. Retry."""

    reason = "SERVICE_UNAVAILABLE"


class ShuttingDownError(CopseError):
    """UNAVAILABLE. This server is shutting down. Retry to reach another replica."""

    reason = "SHUTTING_DOWN"


class TimedOutError(CopseError):
    """DEADLINE_EXCEEDED. The call timed out. A write may have been committed, so retry it with the
    same `idempotency-key`."""

    reason = "TIMED_OUT"


class NoSuchMethodError(CopseError):
    """UNIMPLEMENTED. This server has no such service or method."""

    reason = "NO_SUCH_METHOD"


class InternalError(CopseError):
    """INTERNAL. An internal error in Copse. Nothing changed, and the server's log has the details."""

    reason = "INTERNAL"


class TokenInvalidError(CopseError):
    """UNAUTHENTICATED. The token is missing, malformed or not signed by any of the server's keys, or
    its bot no longer exists."""

    reason = "TOKEN_INVALID"


class TokenExpiredError(CopseError):
    """UNAUTHENTICATED. The token has expired, or it is the credential of an attempt that has ended."""

    reason = "TOKEN_EXPIRED"


class NoKeyError(CopseError):
    """FAILED_PRECONDITION. The service has no signing key, but the call or the gateway in front of
    the service requires one."""

    reason = "NO_KEY"


class OsUserNotPermittedError(CopseError):
    """PERMISSION_DENIED. The server has no signing key, so it serves only its own OS user and root.
    To serve other users, start it with a key and issue them tokens."""

    reason = "OS_USER_NOT_PERMITTED"


class TokenRevokedError(CopseError):
    """UNAUTHENTICATED. The token has been revoked, or a token from which it was issued has."""

    reason = "TOKEN_REVOKED"


class NamespaceLockedError(CopseError):
    """UNAVAILABLE. The namespace is being restored or deleted. Nothing changed; retry after a delay."""

    reason = "NAMESPACE_LOCKED"


class NamespaceNotEmptyError(CopseError):
    """FAILED_PRECONDITION. A restore without `replace` found data in the namespace. Nothing changed."""

    reason = "NAMESPACE_NOT_EMPTY"


class InvalidBackupError(CopseError):
    """INVALID_ARGUMENT. The uploaded backup is incomplete, altered, or from a newer release. Nothing
    changed."""

    reason = "INVALID_BACKUP"


class ResponseDeletedError(CopseError):
    """FAILED_PRECONDITION. The first call with this `idempotency-key` succeeded, and its response has
    since been deleted with the workflow that it described."""

    reason = "RESPONSE_DELETED"


class BotNotFoundError(CopseError):
    """NOT_FOUND. No bot has this id or name."""

    reason = "BOT_NOT_FOUND"


class NameTakenError(CopseError):
    """ALREADY_EXISTS. Another bot or workflow has this name."""

    reason = "NAME_TAKEN"


class IdTakenError(CopseError):
    """ALREADY_EXISTS. Another bot, or another concept of the channel, has this id."""

    reason = "ID_TAKEN"


class LevelFullError(CopseError):
    """FAILED_PRECONDITION. The parent would have more than `max_children` children."""

    reason = "LEVEL_FULL"


class TooDeepError(CopseError):
    """FAILED_PRECONDITION. A bot's depth would exceed `max_depth`."""

    reason = "TOO_DEEP"


class InvalidMoveError(CopseError):
    """FAILED_PRECONDITION. The move would create a cycle, change nothing, or move a root."""

    reason = "INVALID_MOVE"


class NotAMemberError(CopseError):
    """FAILED_PRECONDITION. The bot is not a member of a tree."""

    reason = "NOT_A_MEMBER"


class LimitAlreadyExceededError(CopseError):
    """FAILED_PRECONDITION. The tree or a workflow already exceeds the requested limit."""

    reason = "LIMIT_ALREADY_EXCEEDED"


class NoRootError(CopseError):
    """FAILED_PRECONDITION. There is no root, and `auto_root` is off."""

    reason = "NO_ROOT"


class BotArchivedError(CopseError):
    """FAILED_PRECONDITION. The bot is archived. Restore it first."""

    reason = "BOT_ARCHIVED"


class ReorgNotFoundError(CopseError):
    """NOT_FOUND. No recorded reorganization has this id, or none is recorded."""

    reason = "REORG_NOT_FOUND"


class AlreadyUndoneError(CopseError):
    """FAILED_PRECONDITION. The reorganization was already undone."""

    reason = "ALREADY_UNDONE"


class WorkflowNotFoundError(CopseError):
    """NOT_FOUND. No workflow has this id or name."""

    reason = "WORKFLOW_NOT_FOUND"


class RunNotFoundError(CopseError):
    """NOT_FOUND. No run has this id, or its retention period has expired."""

    reason = "RUN_NOT_FOUND"


class CardNotFoundError(CopseError):
    """NOT_FOUND. No card with this id was ingested, or its retention period has expired."""

    reason = "CARD_NOT_FOUND"


class EndpointNotFoundError(CopseError):
    """NOT_FOUND. No notification endpoint has this id."""

    reason = "ENDPOINT_NOT_FOUND"


class InvalidWorkflowError(CopseError):
    """INVALID_ARGUMENT. The workflow's graph is invalid; `google.rpc.BadRequest` lists every
    violation."""

    reason = "INVALID_WORKFLOW"


class VersionConflictError(CopseError):
    """FAILED_PRECONDITION. The stored version is not `expected_version`. Read the workflow again, and
    reapply the edit."""

    reason = "VERSION_CONFLICT"


class WrongRunStateError(CopseError):
    """FAILED_PRECONDITION. The run's state does not allow this operation."""

    reason = "WRONG_RUN_STATE"


class ChainTooDeepError(CopseError):
    """FAILED_PRECONDITION. The caller is a step of a run whose `chain_depth` is at the limit, so it
    may not start another run."""

    reason = "CHAIN_TOO_DEEP"


class ChannelNotFoundError(CopseError):
    """NOT_FOUND. No channel has this id, or its tree's retention period has expired."""

    reason = "CHANNEL_NOT_FOUND"


class ConceptNotFoundError(CopseError):
    """NOT_FOUND. The channel has no concept with this id."""

    reason = "CONCEPT_NOT_FOUND"


class ChannelClosedError(CopseError):
    """FAILED_PRECONDITION. The channel's root concept has ended, so the channel is read-only."""

    reason = "CHANNEL_CLOSED"


class WrongConceptStateError(CopseError):
    """FAILED_PRECONDITION. The state of the concept, or of its channel's plan, does not allow this
    operation."""

    reason = "WRONG_CONCEPT_STATE"


class BudgetExhaustedError(CopseError):
    """FAILED_PRECONDITION. A run's budget, or a budget or limit of the channel tree, is exhausted."""

    reason = "BUDGET_EXHAUSTED"


class NotReclaimableError(CopseError):
    """FAILED_PRECONDITION. No agent responsible for the concept is presumed dead, or another agent
    reclaimed it first."""

    reason = "NOT_RECLAIMABLE"


class FencedError(CopseError):
    """PERMISSION_DENIED. The caller was presumed dead and its concepts were reclaimed. It should
    stop."""

    reason = "FENCED"


__all__ = [
    "InvalidRequestError",
    "IdempotencyKeyReusedError",
    "NotPermittedError",
    "CursorExpiredError",
    "RevisionNotReachedError",
    "OverloadedError",
    "StoreUnavailableError",
    "StoreFullError",
    "StoreCorruptError",
    "StoreTooNewError",
    "LimitReachedError",
    "ServiceUnavailableError",
    "ShuttingDownError",
    "TimedOutError",
    "NoSuchMethodError",
    "InternalError",
    "TokenInvalidError",
    "TokenExpiredError",
    "NoKeyError",
    "OsUserNotPermittedError",
    "TokenRevokedError",
    "NamespaceLockedError",
    "NamespaceNotEmptyError",
    "InvalidBackupError",
    "ResponseDeletedError",
    "BotNotFoundError",
    "NameTakenError",
    "IdTakenError",
    "LevelFullError",
    "TooDeepError",
    "InvalidMoveError",
    "NotAMemberError",
    "LimitAlreadyExceededError",
    "NoRootError",
    "BotArchivedError",
    "ReorgNotFoundError",
    "AlreadyUndoneError",
    "WorkflowNotFoundError",
    "RunNotFoundError",
    "CardNotFoundError",
    "EndpointNotFoundError",
    "InvalidWorkflowError",
    "VersionConflictError",
    "WrongRunStateError",
    "ChainTooDeepError",
    "ChannelNotFoundError",
    "ConceptNotFoundError",
    "ChannelClosedError",
    "WrongConceptStateError",
    "BudgetExhaustedError",
    "NotReclaimableError",
    "FencedError",
]
