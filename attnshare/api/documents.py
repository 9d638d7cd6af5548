"""A user's own documents."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from attnshare import defaults
from attnshare.errors import AttnshareError
from attnshare.model.placement import Placement

if TYPE_CHECKING:
    from attnshare.documents.chunks import Document
    from attnshare.documents.inspection import Inspection


def inspect(
    *documents: "Document",
    question: str,
    model: Any = defaults.MODEL,
    answer: str | None = None,
    out: str | Path | None = None,
    write: str | Path | None = None,
    keep: int | None = None,
    prefer: str | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> "Inspection":
    """Where a model looks in your documents, and which conflict. A document is a path, a dict or a DataFrame."""
    from attnshare.documents import cleaning
    from attnshare.documents.asking import Asker
    from attnshare.documents.chunks import read_chunks
    from attnshare.documents.inspection import inspect_chunks, write_inspection

    if not question.strip() or (answer is not None and not answer.strip()):
        raise AttnshareError(f"The {'answer' if question.strip() else 'question'} is empty.")
    if keep is not None and keep < 1:
        raise AttnshareError(f"keep must be 1 or more; got {keep}.")
    given = [one for document in documents for one in (document if isinstance(document, list | tuple) else [document])]
    chunks = read_chunks(given)
    if prefer is not None:
        cleaning.require_field(chunks, prefer)
    for path, suffixes in ((out, (".html", ".htm")), (write, cleaning.CLEANED_SUFFIXES)):
        if path is not None:
            cleaning.require_apart(Path(path), suffixes, given)

    from attnshare.model.model import open_model

    opened = open_model(
        model, Placement(device, dtype, device_map, trust_remote_code), revision=revision, tokenizer=tokenizer
    )
    asker = Asker(
        opened.prompt_tokenizer, lambda prompts: opened.engine.read(prompts)
    )  # loads the weights on first use
    found = inspect_chunks(
        asker, opened.identity()["identity"], chunks, question.strip(), answer and answer.strip(), keep, prefer
    )
    if write is not None:
        cleaning.write_chunks(found.cleaned, Path(write))
    if out is not None:
        write_inspection(found, Path(out))
    return found
