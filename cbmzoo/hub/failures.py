"""What went wrong with the Hub, in the user's terms."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import errors, get_token

from cbmzoo.errors import CbmzooError

LOG_IN = "Run `hf auth login`, or set HF_TOKEN."
_WITHOUT_XET = "If the network blocks the Hub's Xet storage, set HF_HUB_DISABLE_XET=1."


@contextmanager
def hub_errors(repository: str, *, pushing: bool = False) -> Iterator[None]:
    try:
        yield
    except errors.HFValidationError as error:
        raise CbmzooError(f"'{repository}' is not a valid Hub id. {error}") from None
    except (errors.HTTPError, OSError) as error:
        raise CbmzooError(_cause(error, repository, pushing)) from None
    except RuntimeError as error:  # The Xet client raises no other type.
        raise CbmzooError(
            f"The transfer of {repository} failed ({error}). {_WITHOUT_XET}"
        ) from None


def _cause(error: Exception, repository: str, pushing: bool) -> str:
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        return f"{repository} is gated. Accept its terms on the Hub, and log in. {LOG_IN}"
    if pushing and status in (401, 403):
        return f"The Hub refused your token for {repository}. It must have write access. {LOG_IN}"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repository} has no such revision. Check what follows the @."
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"{repository} holds no cbmzoo model: its config or its weights are missing."
    if isinstance(error, errors.RepositoryNotFoundError) or status == 401:
        private = "your token cannot see it." if get_token() else f"you have no token. {LOG_IN}"
        return (
            f"There is no folder '{repository}', and no such repository on the Hub. "
            f"Check the spelling. If it is private, {private}"
        )
    if status:
        return f"The Hub answered {status} for {repository}. Try again later. ({error})"
    # The client reports a refusal that it does not recognise as a file that is not in its cache.
    refusal = error.__cause__
    if isinstance(refusal, errors.HfHubHTTPError) and refusal.response.status_code == 403:
        return (
            f"The Hub, or a proxy, refused access to {repository}. If it is gated, ask for access "
            f"on its page, and use a token that may read gated repositories. {LOG_IN}"
        )
    if isinstance(error, errors.LocalEntryNotFoundError):
        return (
            f"The Hub cannot be reached, and {repository} is not in the cache. Check the network "
            "and HF_HUB_OFFLINE, or download it on another machine and give the copied folder."
        )
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return f"Cannot store {repository} on this machine: {error}"
    return (
        f"The Hub cannot be reached, or the transfer of {repository} was cut short ({error}). "
        f"Check the network, and try again. {_WITHOUT_XET}"
    )
