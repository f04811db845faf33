"""Rank sentences by how close their meaning is to a query, with all-MiniLM-L6-v2.

pip install "tenplug[cpu]" huggingface_hub tokenizers
python examples/minilm.py "Where is my cat?" "Stocks fell today." "The kitten is on the roof."
"""

import argparse
from dataclasses import dataclass

import pretrained
import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn

NAME = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # Where the model's authors cut sentences off.


@dataclass
class Config:
    vocab_size: int = 30522
    hidden_size: int = 384
    intermediate_size: int = 1536
    num_hidden_layers: int = 6
    num_attention_heads: int = 12
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12


class Embeddings(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config.hidden_size
        self.word_embeddings = nn.Embedding(config.vocab_size, width)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, width)
        self.token_type_embeddings = nn.Embedding(config.type_vocab_size, width)
        self.LayerNorm = nn.LayerNorm(width, config.layer_norm_eps)

    def forward(self, tokens):
        positions = tp.arange(tokens.shape[1], device=tokens.device)
        x = self.word_embeddings(tokens) + self.token_type_embeddings.weight[0]
        return self.LayerNorm(x + self.position_embeddings(positions))


class SelfAttention(nn.Module):
    def __init__(self, config):
        super().__init__()
        width, self.heads = config.hidden_size, config.num_attention_heads
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))

    def forward(self, x, mask):
        query, key, value = (
            project(x).view(*x.shape[:2], self.heads, -1).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        out = F.scaled_dot_product_attention(query, key, value, mask[:, None, None, :])
        return out.transpose(1, 2).flatten(2)


class Output(nn.Module):
    def __init__(self, inputs, config):
        super().__init__()
        self.dense = nn.Linear(inputs, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, x, residual):
        return self.LayerNorm(self.dense(x) + residual)


class Layer(nn.Module):
    def __init__(self, config):
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        self.attention = nn.ModuleDict(
            {"self": SelfAttention(config), "output": Output(width, config)}
        )
        self.intermediate = nn.Sequential({"dense": nn.Linear(width, inner), "gelu": nn.GELU()})
        self.output = Output(inner, config)

    def forward(self, x, mask):
        x = self.attention.output(self.attention.self(x, mask), x)
        return self.output(self.intermediate(x), x)


class MiniLM(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        self.encoder = nn.ModuleDict({"layer": layers})

    def forward(self, tokens, mask):
        """Return a unit vector for each row of `tokens`. The bool `mask` is False for padding."""
        x = self.embeddings(tokens)
        for layer in self.encoder.layer:
            x = layer(x, mask)
        return F.normalize((x * mask[..., None]).sum(1))


def load(source=NAME):
    folder = pretrained.locate(source)
    config = pretrained.configure(
        Config,
        pretrained.read_json(folder / "config.json"),
        model_type="bert",
        hidden_act="gelu",
        position_embedding_type="absolute",
    )
    unused = "position_ids", "pooler.dense.weight", "pooler.dense.bias"
    weights = pretrained.read_weights(folder, prefix="bert.", unused=unused)
    return pretrained.build(MiniLM, config, weights)


def load_tokenizer(folder):
    tokenizer = pretrained.read_tokenizer(folder)
    tokenizer.enable_truncation(MAX_TOKENS)
    tokenizer.enable_padding(pad_to_multiple_of=64)  # Few lengths, so few traces.
    return tokenizer


@tp.no_grad()
def embed(model, tokenizer, sentences, batch_size=32):
    """Return a unit vector for each sentence."""
    vectors = []
    for start in range(0, len(sentences), batch_size):
        batch = tokenizer.encode_batch(sentences[start : start + batch_size])
        tokens = tp.asarray([each.ids for each in batch])
        mask = tp.asarray([each.attention_mask for each in batch], dtype=tp.bool)
        vectors.append(model(tokens, mask))
    return tp.concat(vectors)


def main(argv=None):
    parser = argparse.ArgumentParser(description="Rank sentences by their closeness to a query.")
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--model", default=NAME, help="a Hugging Face name or a folder")
    args = parser.parse_args(argv)

    folder = pretrained.locate(args.model)
    model = tp.compile(load(folder))
    vectors = embed(model, load_tokenizer(folder), [args.query, *args.sentences])
    scores = (vectors[1:] @ vectors[0]).tolist()
    for score, sentence in sorted(zip(scores, args.sentences, strict=True), reverse=True):
        print(f"{score:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
