"""Finds the config of a model that is named by its Hugging Face id."""

import os
import re
from contextlib import suppress
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.journal.files import has_extension

CONFIG_NAME = "config.json"
MODELOPT_NAME = "hf_quant_config.json"

_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def is_hub_id(source: Path) -> bool:
    """Says whether a source is a Hugging Face id like ORG/NAME.

    A mistyped path must not be sent to the hub. It has an extension, or its folder exists.
    """
    if not _ID.fullmatch(str(source)) or has_extension(source):
        return False
    return not os.path.lexists(source.parent)


def fetch_config(model_id: str) -> tuple[Path, str | None]:
    """Returns the path of a model's config in the cache, and a notice for the user or None.

    ModelOpt's file is fetched beside it, if the model has one.
    """
    try:
        config = _fetched(model_id, CONFIG_NAME)
    except Exception as error:  # its HTTP client's errors have no base that all releases share
        raise InputError(f"{model_id}: {_why_not(error)}") from None
    if config is None:
        raise InputError(f"{model_id}: no such file, and no {CONFIG_NAME} of it on Hugging Face")
    # Whoever fetched the weights has fetched every config file.
    if not any(config.parent.glob("*.safetensors")):
        try:
            _fetched(model_id, MODELOPT_NAME, revision=config.parent.name)
        except Exception:
            return config, f"the hub cannot be asked for an {MODELOPT_NAME}; none is assumed"
    return config, None


def _fetched(model_id: str, name: str, revision: str | None = None) -> Path | None:
    """Returns a model's file from the cache or else the hub, or None if it has no such file."""
    import huggingface_hub as hub  # only now, as it is slow to import
    from huggingface_hub import errors

    cached = hub.try_to_load_from_cache(model_id, name, revision=revision)
    if cached is not None:  # the cache also remembers which files do not exist
        return Path(cached) if isinstance(cached, str) else None
    # With no network this fails at once, where a download would retry for half a minute.
    with suppress(errors.HfHubHTTPError):
        hub.get_hf_file_metadata(hub.hf_hub_url(model_id, name, revision=revision))
    try:
        return Path(hub.hf_hub_download(model_id, name, revision=revision))
    except errors.EntryNotFoundError as error:
        if _status(error) != 404:
            raise
        return None


def _status(error: BaseException) -> int | None:
    """Returns the HTTP status behind an error, if there was an answer.

    A mirror's answer, which lacks the hub's error codes, is only the error's cause.
    """
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return next((each.status_code for each in responses if each is not None), None)


def _why_not(error: Exception) -> str:
    """Says why a config could not be fetched, and what the user can do."""
    from huggingface_hub import errors

    advice = "or give the model's folder or its config.json"
    if isinstance(error, errors.GatedRepoError):
        return f"is gated. Accept its terms on Hugging Face and set HF_TOKEN, {advice}"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "no such file, and no such model on Hugging Face. A private one needs HF_TOKEN"
    if isinstance(error, errors.OfflineModeIsEnabled):
        why = "HF_HUB_OFFLINE is set. Unset it"
    elif status := _status(error):
        why = f"the hub answered with status {status}. Check the id and HF_TOKEN"
    else:
        why = f"the hub cannot be reached ({type(error).__name__}). Check the network"
    return f"is neither a file nor in the Hugging Face cache, and {why}, {advice}"


def id_of_cached(config: Path) -> str | None:
    """Returns the id of a model in the cache, which keeps it in models--ORG--NAME/snapshots/."""
    found = re.search(r"/models--([^/]+)/snapshots/[^/]+/[^/]+$", str(config))
    return found[1].replace("--", "/") if found else None
