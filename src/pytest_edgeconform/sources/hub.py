"""The Hugging Face hub's client, and its errors in a few lines."""

import os
from typing import Any

from pytest_edgeconform.errors import Unavailable, install_hint

_DAY = 86_400


def client() -> Any:
    """The ``huggingface_hub`` module, which the base install lacks."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import huggingface_hub.constants
    except ImportError as error:
        raise Unavailable(f"pins need huggingface_hub: {install_hint('recipes')}") from error
    # Some mirrors tell users to set decades here, which overflows the HTTP library's timer.
    constants = huggingface_hub.constants
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _DAY)
    return huggingface_hub


def gist(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def explain(error: BaseException, repo: str) -> str:
    """A failed download in brackets, with the remedy if the hub denied access."""
    errors = client().errors
    # The client reports some refusals as a file that its cache lacks, caused by the refusal.
    answers = [one for one in (error, error.__cause__) if isinstance(one, errors.HfHubHTTPError)]
    status = answers[0].response.status_code if answers else None
    log_in = "log in with `hf auth login` or set HF_TOKEN"
    if answers and isinstance(answers[0], errors.GatedRepoError):
        remedy = f"{repo} is gated; ask for access on its page on the hub, and {log_in}"
    elif status in (401, 403) or isinstance(error, errors.RepositoryNotFoundError):
        remedy = f"check the name; if {repo} is private or gated, {log_in}, with a token for it"
    else:
        return f"({gist(error)})"
    said = f"\n  the hub says: {answers[0].server_message}" if answers[0].server_message else ""
    return f"({gist(answers[0])}){said}\n  remedy: {remedy}"


def lacks(repo: str, revision: str, name: str, error: BaseException | None) -> bool:
    """Whether the hub has answered that the commit has no such file, in ``error`` or earlier."""
    hub = client()
    if isinstance(error, hub.errors.LocalEntryNotFoundError):
        return hub.try_to_load_from_cache(repo, name, revision=revision) is hub._CACHED_NO_EXIST
    return isinstance(error, hub.errors.EntryNotFoundError)
