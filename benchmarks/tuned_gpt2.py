"""GPT-2 as one would write it for speed, with the function and the names of Hugging Face's.

Theirs spells GELU out in several operators, and multiplies by a table of 50,257 rows, which keeps
a GPU from its fastest kernels.
"""

from torch import Tensor, nn
from torch.nn import functional

# Layers, width, heads and positions.
SIZES = {"full": (12, 768, 12, 1024), "tiny": (2, 128, 4, 256)}
ROW_MULTIPLE = 64


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.attn.c_attn(self.ln_1(x)).chunk(3, dim=2)
        y = functional.scaled_dot_product_attention(
            *(part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts),
            dropout_p=self.dropout,
            is_causal=True,
        )
        x = x + functional.dropout(self.attn.c_proj(y.transpose(1, 2).flatten(2)), self.dropout)
        y = functional.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh")
        return x + functional.dropout(self.mlp.c_proj(y), self.dropout)


class Gpt2(nn.Module):
    """Only for training."""

    def __init__(self, size: str, vocabulary: int, dropout: float) -> None:
        super().__init__()
        layers, width, heads, positions = SIZES[size]
        self.vocabulary, self.dropout = vocabulary, dropout
        self.wte = nn.Embedding(vocabulary + -vocabulary % ROW_MULTIPLE, width)
        self.wpe = nn.Embedding(positions, width)
        self.h = nn.Sequential(*(Block(width, heads, dropout) for _ in range(layers)))
        self.ln_f = nn.LayerNorm(width)
        for name, weights in self.named_parameters():
            if weights.dim() == 2:
                nn.init.normal_(weights, std=0.02 / ((2 * layers) ** 0.5 if "proj" in name else 1))
            elif name.endswith("bias"):
                nn.init.zeros_(weights)

    def forward(self, tokens: Tensor) -> Tensor:
        x = functional.dropout(self.wte(tokens) + self.wpe.weight[: tokens.shape[1]], self.dropout)
        return functional.linear(self.ln_f(self.h(x)), self.wte.weight)[..., : self.vocabulary]
