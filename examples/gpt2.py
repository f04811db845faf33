"""Continue a text with GPT-2, or fine-tune it on a text file.

pip install "tenplug[cpu]" huggingface_hub tokenizers
python examples/gpt2.py generate "The lighthouse keeper"
python examples/gpt2.py finetune book.txt --output tuned
python examples/gpt2.py generate "The lighthouse keeper" --model tuned
"""

import argparse
import itertools
from dataclasses import dataclass
from pathlib import Path

import generation
import pretrained
import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn, optim

NAME = "openai-community/gpt2"


@dataclass
class Config:
    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    layer_norm_epsilon: float = 1e-5
    embd_pdrop: float = 0.1
    attn_pdrop: float = 0.1
    resid_pdrop: float = 0.1
    eos_token_id: int = 50256


class Projection(nn.Module):
    """A linear layer with its weight as (inputs, outputs), which is how GPT-2 was published."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(nn.init.normal_(tp.empty((inputs, outputs)), std=0.02))
        self.bias = nn.Parameter(nn.init.zeros_(tp.empty(outputs)))

    def forward(self, x):
        return F.linear(x, self.weight.T, self.bias)


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.heads, self.dropout = config.n_head, config.attn_pdrop
        self.c_attn = Projection(config.n_embd, 3 * config.n_embd)
        self.c_proj = Projection(config.n_embd, config.n_embd)

    def forward(self, x, past):
        packed = self.c_attn(x).view(*x.shape[:2], 3, self.heads, -1)
        query, key, value = packed.permute(2, 0, 3, 1, 4).unbind()
        dropout = self.dropout if self.training else 0.0
        return self.c_proj(generation.attend(query, key, value, past, dropout))


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config.n_embd
        self.ln_1 = nn.LayerNorm(width, config.layer_norm_epsilon)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(width, config.layer_norm_epsilon)
        up, down = Projection(width, 4 * width), Projection(4 * width, width)
        self.mlp = nn.Sequential({"c_fc": up, "gelu": nn.GELU("tanh"), "c_proj": down})
        self.drop = nn.Dropout(config.resid_pdrop)

    def forward(self, x, past):
        x = x + self.drop(self.attn(self.ln_1(x), past))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT2(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, self.max_length = config, config.n_positions
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.drop = nn.Dropout(config.embd_pdrop)
        self.h = nn.ModuleList(Block(config) for _ in range(config.n_layer))
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False)
        self.wte.weight = self.lm_head.weight

    def forward(self, tokens):
        """Return the logits that follow each of (batch, length) tokens."""
        positions = tp.arange(tokens.shape[1], device=tokens.device)
        return self.lm_head(self.features(tokens, positions, [None] * len(self.h)))

    def step(self, tokens, positions, cache):
        """Add tokens to the cache at `positions`, and return the logits that follow the last."""
        pasts = generation.pasts(cache, positions)
        return self.lm_head(self.features(tokens, positions, pasts)[:, -1])

    def features(self, tokens, positions, pasts):
        x = self.drop(self.wte(tokens) + self.wpe(positions))
        for block, past in zip(self.h, pasts, strict=True):
            x = block(x, past)
        return self.ln_f(x)

    def new_cache(self, length, batch=1):
        shape = batch, self.config.n_head, length, self.config.n_embd // self.config.n_head
        return generation.new_cache(len(self.h), shape, like=self.wte.weight)


def load(source=NAME):
    folder = pretrained.locate(source)
    config = pretrained.configure(
        Config,
        pretrained.read_json(folder / "config.json"),
        model_type="gpt2",
        activation_function="gelu_new",
        tie_word_embeddings=True,
        scale_attn_weights=True,
        scale_attn_by_inverse_layer_idx=False,
    )
    masks = ".attn.bias", ".attn.masked_bias"  # Stored by older versions of transformers.
    weights = pretrained.read_weights(folder, prefix="transformer.", unused=masks)
    return pretrained.build(GPT2, config, weights)


def batches(tokens, size, length):
    """Yield (size, length + 1) tokens from random places of a list of them, for ever."""
    if len(tokens) <= length:
        raise ValueError(f"The text has {len(tokens)} tokens, and needs more than {length}.")
    text = tp.asarray(tokens)
    while True:
        yield text[tp.random.randint(0, len(tokens) - length, (size, 1)) + tp.arange(length + 1)]


def finetune(model, batches, lr):
    """Train on each batch to predict its next tokens, and yield the loss before the update."""
    optimizer = optim.AdamW(model.parameters(), lr)

    @tp.compile
    def step(batch):
        loss = F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    for batch in batches:
        yield step(batch).item()


def parse(argv):
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--model", default=NAME, help="a Hugging Face name or a folder")
    shared.add_argument("--seed", type=int)
    parser = argparse.ArgumentParser(description="Continue a text with GPT-2, or fine-tune it.")
    commands = parser.add_subparsers(dest="command", required=True)
    write = commands.add_parser("generate", parents=[shared], help="continue a text")
    write.add_argument("prompt")
    write.add_argument("--tokens", type=int, default=32)
    write.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    train = commands.add_parser("finetune", parents=[shared], help="train on a text file")
    train.add_argument("text", type=Path)
    train.add_argument("--output", type=Path, required=True, help="the folder for the new model")
    train.add_argument("--steps", type=int, default=20)
    train.add_argument("--batch-size", type=int, default=2)
    train.add_argument("--length", type=int, default=64)
    train.add_argument("--lr", type=float, default=5e-5)
    return parser.parse_args(argv)


def main(argv=None):
    args = parse(argv)
    tp.random.seed(args.seed)
    folder = pretrained.locate(args.model)
    model, tokenizer = load(folder), pretrained.read_tokenizer(folder)
    if args.command == "generate":
        prompt, stop = tokenizer.encode(args.prompt).ids, [model.config.eos_token_id]
        print(args.prompt, end="")
        tokens = generation.generate(model, prompt, args.tokens, args.temperature, stop)
        generation.stream(tokenizer, tokens)
        return
    text = tokenizer.encode(args.text.read_text(encoding="utf-8")).ids
    args.output.mkdir(parents=True, exist_ok=True)
    data = itertools.islice(batches(text, args.batch_size, args.length), args.steps)
    for step, loss in enumerate(finetune(model.train(), data, args.lr), 1):
        print(f"step {step}: loss {loss:.4f}", flush=True)
    # One name of the tied embedding is enough, and saves a quarter of the file.
    tp.save(dict(model.named_parameters()), args.output / "model.safetensors")
    for name in ("config.json", "tokenizer.json"):
        (args.output / name).write_bytes((folder / name).read_bytes())


if __name__ == "__main__":
    main()
