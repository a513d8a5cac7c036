"""Where results go when the user does not say."""

from pathlib import Path


def default_output(first_input: Path) -> Path:
    # The dot in a folder like Llama-3.1-70B starts no extension.
    stem = first_input.resolve().name if first_input.is_dir() else first_input.stem
    name = stem.replace("untuned", "tuned") if "untuned" in stem else f"{stem}_tuned"
    return Path("tuned") / f"{name}.csv"
