"""Chat with SmolLM2, a small model of the Llama architecture.

pip install "tenplug[cpu]" huggingface_hub tokenizers
python examples/smollm2.py                           # a conversation; Ctrl-D ends it
python examples/smollm2.py "Why is the sky blue?"    # one answer
"""

import argparse
import contextlib
from dataclasses import dataclass

import generation
import pretrained
import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"  # Its default.


@dataclass
class Config:
    vocab_size: int = 49152
    hidden_size: int = 576
    intermediate_size: int = 1536
    num_hidden_layers: int = 30
    num_attention_heads: int = 9
    num_key_value_heads: int = 3
    max_position_embeddings: int = 8192
    rms_norm_eps: float = 1e-5
    rope_theta: float = 100_000.0
    tie_word_embeddings: bool = True

    @property
    def head_size(self):
        return self.hidden_size // self.num_attention_heads


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.head_size = config.head_size
        width, shared = config.hidden_size, config.num_key_value_heads * config.head_size
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = nn.Linear(width, shared, bias=False)
        self.v_proj = nn.Linear(width, shared, bias=False)
        self.o_proj = nn.Linear(width, width, bias=False)

    def forward(self, x, angles, past):
        query, key, value = (
            project(x).view(*x.shape[:2], -1, self.head_size).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        query, key = F.rotary_embedding(query, *angles), F.rotary_embedding(key, *angles)
        return self.o_proj(generation.attend(query, key, value, past))


class MLP(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x):
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = MLP(config)

    def forward(self, x, angles, past):
        x = x + self.self_attn(self.input_layernorm(x), angles, past)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, self.max_length = config, config.max_position_embeddings
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.rotary = nn.RotaryEmbedding(config.head_size, config.rope_theta)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.embed_tokens.weight = self.lm_head.weight

    def forward(self, tokens):
        """Return the logits that follow each of (batch, length) tokens."""
        positions = tp.arange(tokens.shape[1], device=tokens.device)
        return self.lm_head(self.features(tokens, positions, [None] * len(self.layers)))

    def step(self, tokens, positions, cache):
        """Add tokens to the cache at `positions`, and return the logits that follow the last."""
        pasts = generation.pasts(cache, positions)
        return self.lm_head(self.features(tokens, positions, pasts)[:, -1])

    def features(self, tokens, positions, pasts):
        x, angles = self.embed_tokens(tokens), self.rotary.cos_sin(positions)
        for layer, past in zip(self.layers, pasts, strict=True):
            x = layer(x, angles, past)
        return self.norm(x)

    def new_cache(self, length, batch=1):
        shape = batch, self.config.num_key_value_heads, length, self.config.head_size
        return generation.new_cache(len(self.layers), shape, like=self.embed_tokens.weight)


def load(source=NAME, dtype=tp.float32):
    folder = pretrained.locate(source)
    settings = pretrained.read_json(folder / "config.json")
    config = pretrained.configure(
        Config,
        settings | (settings.get("rope_parameters") or {}),  # Where transformers 5 puts them.
        model_type="llama",
        hidden_act="silu",
        rope_type="default",
        rope_scaling=None,
    )
    return pretrained.build(Llama, config, pretrained.read_weights(folder, dtype, prefix="model."))


def chat_prompt(tokenizer, turns):
    """Return the tokens that ask for the next answer, given (role, text) pairs."""
    history = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns)
    return tokenizer.encode(f"{history}<|im_start|>assistant\n").ids


def typed_questions():
    with contextlib.suppress(EOFError):
        while True:
            yield input("> ")


def main(argv=None):
    parser = argparse.ArgumentParser(description="Chat with SmolLM2.")
    parser.add_argument("questions", nargs="*", help="by default, they are read as you type")
    parser.add_argument("--model", default=NAME, help="a Hugging Face name or a folder")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--system", default=SYSTEM)
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    parser.add_argument(
        "--temperature", type=float, default=0.0, help="0 takes the likeliest token"
    )
    args = parser.parse_args(argv)

    folder = pretrained.locate(args.model)
    model, tokenizer = load(folder, args.dtype), pretrained.read_tokenizer(folder)
    turns, stop = [("system", args.system)], [tokenizer.token_to_id("<|im_end|>")]
    for question in args.questions or typed_questions():
        turns.append(("user", question))
        prompt = chat_prompt(tokenizer, turns)
        tokens = generation.generate(model, prompt, args.tokens, args.temperature, stop)
        turns.append(("assistant", generation.stream(tokenizer, tokens)))


if __name__ == "__main__":
    main()
