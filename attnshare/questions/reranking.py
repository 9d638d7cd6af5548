"""Score documents with a cross-encoder, as a search system's reranker would."""

import numpy as np

from attnshare.judging.helper_models import RERANKER, encodable
from attnshare.question import Question

MOST_TOKENS = 512


def rerank_scores(question: Question) -> np.ndarray:
    """Give each document's score. Each is scored alone, so that none depends on the padding of another."""
    import torch

    tokenizer, model = RERANKER.load()
    scores = []
    for document in question.documents:
        pair = encodable(question.text_with_options), encodable(f"{document.title} {document.text}".strip())
        inputs = tokenizer(*pair, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
        with torch.inference_mode():
            scores.append(model(**inputs).logits.item())
    return np.array(scores)
