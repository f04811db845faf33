"""What the two language models share: a key-value cache, and the loop that generates text.

The cache has a fixed size and the position is a tensor, so every step after the prompt runs the
same ops on the same shapes, and `tp.compile` needs to trace it only once.
"""

from typing import NamedTuple

import tenplug as tp
import tenplug.nn.functional as F


class Past(NamedTuple):
    """One layer's part of the cache, with where the new tokens go and what each of them sees."""

    keys: tp.Tensor
    values: tp.Tensor
    positions: tp.Tensor
    mask: tp.Tensor


def new_cache(layers, shape, like):
    """Return room for each layer's keys and values, of shape (batch, heads, length, head size)."""
    return [(like.new_zeros(shape), like.new_zeros(shape)) for _ in range(layers)]


def pasts(cache, positions):
    """Return the `Past` of each layer, for new tokens at `positions`."""
    length = cache[0][0].shape[2]
    mask = tp.arange(length, device=positions.device) <= positions[:, None]
    return [Past(keys, values, positions, mask) for keys, values in cache]


def attend(query, key, value, past, dropout=0.0):
    """Return causal attention over (batch, heads, tokens, head size), with the heads merged."""
    mask = None
    if past is not None:
        key = past.keys.index_copy_(2, past.positions, key)
        value = past.values.index_copy_(2, past.positions, value)
        mask = past.mask
    out = F.scaled_dot_product_attention(
        query, key, value, mask, dropout, is_causal=past is None, enable_gqa=True
    )
    return out.transpose(1, 2).flatten(2)


def choose(logits, temperature, top_k=50):
    """Return a column of tokens: the likeliest at temperature 0, else drawn from the `top_k`."""
    if temperature == 0:
        return logits.argmax(-1, keepdim=True)
    scores, tokens = logits.topk(min(top_k, logits.shape[-1]))
    return tokens.gather(-1, tp.multinomial((scores.float() / temperature).softmax(-1), 1))


@tp.no_grad()
def generate(model, prompt, count, temperature=0.0, stop=()):
    """Yield up to `count` tokens that continue the list `prompt`, until one is in `stop`."""
    if not 0 < len(prompt) <= model.max_length - count:
        raise ValueError(
            f"The prompt has {len(prompt)} tokens. It needs one at least, and with {count} more"
            f" must fit the model's {model.max_length}."
        )
    cache = model.new_cache(len(prompt) + count)
    device = cache[0][0].device
    tokens, positions = tp.asarray([prompt], device=device), tp.arange(len(prompt), device=device)
    step, compiled = model.step, tp.compile(model.step)
    for _ in range(count):
        tokens = choose(step(tokens, positions, cache), temperature)
        step, positions = compiled, positions[-1:] + 1  # The prompt's shape does not come again.
        if (token := tokens.item()) in stop:
            return
        yield token


def stream(tokenizer, tokens):
    """Print text as its tokens arrive, and return it. One character may take several tokens."""
    from tokenizers.decoders import DecodeStream

    decoder, pieces = DecodeStream(skip_special_tokens=True), []
    for token in tokens:
        pieces.append(decoder.step(tokenizer, token) or "")
        print(pieces[-1], end="", flush=True)
    print()
    return "".join(pieces)
