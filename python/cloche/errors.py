"""An exception for each type of error that the library reports."""

from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from cloche.records import Result


class ClocheError(Exception):
    """Raised itself only for a type that is newer than this package."""

    _by_type: ClassVar[dict[str, "type[ClocheError]"]] = {}

    type: str = ""
    """The library's stable name for it, such as "not_found"."""
    field: str | None = None
    """The argument at fault, by its name in the operation."""
    code: int = 0
    """The errno that the library gave, if it came from there."""

    def __init_subclass__(cls, type: str = "") -> None:
        if type:
            cls.type = type
            cls._by_type[type] = cls


def make_error(type: str, message: str, field: str | None = None, code: int = 0) -> ClocheError:
    kind = ClocheError._by_type.get(type, NotFound if type.endswith("_not_found") else ClocheError)
    error = kind(message)
    error.type, error.field, error.code = type, field or None, code
    return error


class CommandFailed(ClocheError, type="command_failed"):
    """From Result.check(). Otherwise a command that fails is a result, not an error."""

    result: "Result"


class InvalidArgument(ClocheError, ValueError, type="invalid_argument"):
    """An argument is unknown, missing or out of range."""


class InvalidPath(InvalidArgument, type="invalid_path"):
    """A path is malformed, or leads outside the root."""


class NotFound(ClocheError, type="not_found"):
    """There is no such file, or as a subclass says, no such other thing."""


class SandboxNotFound(NotFound, type="sandbox_not_found"):
    """No sandbox has that name or id."""


class CommandNotFound(NotFound, type="command_not_found"):
    """The sandbox has no command with that id."""


class ContextNotFound(NotFound, type="context_not_found"):
    """The sandbox has no context for code with that name."""


class ImageNotFound(NotFound, type="image_not_found"):
    """There is no such image."""


class TemplateNotFound(NotFound, type="template_not_found"):
    """There is no such template, or it has no such tag or build."""


class SnapshotNotFound(NotFound, type="snapshot_not_found"):
    """There is no such snapshot."""


class SecretNotFound(NotFound, type="secret_not_found"):
    """There is no such stored secret."""


class VolumeNotFound(NotFound, type="volume_not_found"):
    """There is no such volume."""


class LeaseNotFound(NotFound, type="lease_not_found"):
    """There is no such lease; it may have lapsed."""


class NodeNotFound(NotFound, type="node_not_found"):
    """The fleet has no such node."""


class KeyNotFound(NotFound, type="key_not_found"):
    """There is no such key."""


class RouteNotFound(NotFound, type="route_not_found"):
    """The server does not know the operation."""


class AlreadyExists(ClocheError, type="already_exists"):
    """The name or the path is taken."""


class NotADirectory(ClocheError, type="not_a_directory"):
    """A folder was needed."""


class IsADirectory(ClocheError, type="is_a_directory"):
    """A file was needed."""


class NotEmpty(ClocheError, type="not_empty"):
    """The folder has something in it."""


class Denied(ClocheError, type="denied"):
    """Permissions do not allow it."""


class Unauthenticated(Denied, type="unauthenticated"):
    """The server wants a valid key."""


class Forbidden(Denied, type="forbidden"):
    """The key does not allow it."""


class NoSpace(ClocheError, type="no_space"):
    """A disk is full."""


class TooLarge(ClocheError, type="too_large"):
    """An argument or a result is above a limit."""


class Timeout(ClocheError, TimeoutError, type="timeout"):
    """A wait ran out. A command's own timeout is a result instead."""


class Cancelled(ClocheError, type="cancelled"):
    """The stream or the client was closed, or the call was ended."""


class NotRunning(ClocheError, type="not_running"):
    """The sandbox is in no state for it."""


class Missing(NotRunning, type="missing"):
    """The sandbox's machine was deleted from outside."""


class StoppedOutside(NotRunning, type="stopped_outside"):
    """The sandbox's machine was stopped from outside."""


class CommandNotRunning(ClocheError, type="command_not_running"):
    """The command has ended."""


class StdinClosed(ClocheError, type="stdin_closed"):
    """The command takes no more input."""


class Conflict(ClocheError, type="conflict"):
    """It is in use, or something else has changed it."""


class VersionConflict(Conflict, type="version_conflict"):
    """The sandbox is not at the version that was given."""


class IdempotencyConflict(Conflict, type="idempotency_conflict"):
    """The server has seen that request's key with other arguments."""


class Expired(ClocheError, type="expired"):
    """The output or the events asked for are no longer kept."""


class Unsupported(ClocheError, type="unsupported"):
    """This provider, machine or kind of client cannot do it."""


class NotSetUp(ClocheError, type="not_set_up"):
    """The provider needs to be set up first."""


class Exhausted(ClocheError, type="exhausted"):
    """Something has run out; it may work later."""


class QuotaExceeded(Exhausted, type="quota_exceeded"):
    """The owner has all that its quota allows."""


class CapacityExceeded(Exhausted, type="capacity_exceeded"):
    """The server has no room for it."""


class OutOfMemory(ClocheError, type="out_of_memory"):
    """Cloche itself ran out of memory."""


class DigestMismatch(ClocheError, type="digest_mismatch"):
    """A part of an image is not what its digest says."""


class Unreachable(ClocheError, type="unreachable"):
    """A server or a registry does not answer."""


class Unavailable(ClocheError, type="unavailable"):
    """The server is stopping, or cannot reach its fleet's store or another node; ask again."""


class NodeLost(ClocheError, type="node_lost"):
    """What was asked for is on a node that its fleet has lost."""


class OutcomeUnknown(ClocheError, type="outcome_unknown"):
    """The request may or may not have been done."""


class TransportFailed(ClocheError, type="transport_failed"):
    """The shell provider's way to its machine failed."""


class GuestCommandFailed(ClocheError, type="guest_command_failed"):
    """A command that the shell provider relies on failed."""


class ProtocolError(ClocheError, type="protocol"):
    """The other side said something malformed."""


class InternalError(ClocheError, type="internal"):
    """Cloche itself failed, or is not installed whole."""


class ComputerNotFound(NotFound, type="computer_not_found"):
    """No computer has that name or id."""


class SessionNotFound(NotFound, type="session_not_found"):
    """The computer has no session with that name."""


class TabNotFound(NotFound, type="tab_not_found"):
    """The session has no such tab."""


class ReferenceNotFound(NotFound, type="reference_not_found"):
    """The page no longer has that element; observe it again."""


class OrphanNotFound(NotFound, type="orphan_not_found"):
    """There is no such orphan; it may have been claimed."""


class DownloadNotFound(NotFound, type="download_not_found"):
    """The session has no such download."""


class LocationNotFound(NotFound, type="location_not_found"):
    """The operator has named no such location."""


class ReportNotFound(NotFound, type="report_not_found"):
    """The computer has no such diagnostics report."""


class ComputerNotRunning(NotRunning, type="computer_not_running"):
    """The computer is in no state for it."""


class SaveFailed(Conflict, type="save_failed"):
    """The sign-ins were not saved. Nothing is discarded until the computer is released."""


class SessionBlind(Conflict, type="session_blind"):
    """The session has no browser."""


class PersonInControl(Conflict, type="person_in_control"):
    """A person has the session; wait until they hand it back."""


class NotInControl(Conflict, type="not_in_control"):
    """It is for the person who has control."""


class DialogOpen(Conflict, type="dialog_open"):
    """The page waits for an answer to its dialog."""


class PreconditionRequired(InvalidArgument, type="precondition_required"):
    """It needs if_version."""


class NavigationFailed(ClocheError, type="navigation_failed"):
    """The page could not be loaded."""


class NavigationBlocked(Denied, type="navigation_blocked"):
    """The browser may not open that address."""


class TabCrashed(ClocheError, type="tab_crashed"):
    """The tab's process has died. The next call finds it mended."""


class BrowserCrashed(ClocheError, type="browser_crashed"):
    """The browser has died. The next call finds it started again."""


class NoModel(Unsupported, type="no_model"):
    """The server was started without a model, and so has no agent."""


class Busy(Conflict, type="busy"):
    """The session's agent is at work on a turn."""


class TurnNotFound(NotFound, type="turn_not_found"):
    """The session has no such turn."""


class TurnEnded(Conflict, type="turn_ended"):
    """The turn has ended; run another."""


class NoQuestion(Conflict, type="no_question"):
    """The agent is not asking that question."""


class SkillNotFound(NotFound, type="skill_not_found"):
    """The computer has no such skill, or the skill no such version."""


class PasskeyNotFound(NotFound, type="passkey_not_found"):
    """The computer has no such passkey, or none that the site accepts."""


class CeremonyNotFound(NotFound, type="ceremony_not_found"):
    """There is no such ceremony."""


class CeremonyEnded(Conflict, type="ceremony_ended"):
    """The ceremony is no longer pending; have the page ask again."""


class CeremonyFailed(Conflict, type="ceremony_failed"):
    """The browser refused the site's request."""
