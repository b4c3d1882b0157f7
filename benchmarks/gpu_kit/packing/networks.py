"""The shapes of four well-known networks. A small one has its first few blocks, and fewer words or pixels."""

from graph import Graph

# The window, the expanded and the output channels, the squeezed ones or 0, the activation and the stride.
MOBILENET_BLOCKS = [
    (3, 16, 16, 0, "Relu", 1),
    (3, 64, 24, 0, "Relu", 2),
    (3, 72, 24, 0, "Relu", 1),
    (5, 72, 40, 24, "Relu", 2),
    *[(5, 120, 40, 32, "Relu", 1)] * 2,
    (3, 240, 80, 0, "HardSwish", 2),
    (3, 200, 80, 0, "HardSwish", 1),
    *[(3, 184, 80, 0, "HardSwish", 1)] * 2,
    (3, 480, 112, 120, "HardSwish", 1),
    (3, 672, 112, 168, "HardSwish", 1),
    (5, 672, 160, 168, "HardSwish", 2),
    *[(5, 960, 160, 240, "HardSwish", 1)] * 2,
]


def image(g: Graph, is_small: bool) -> str:
    side = 32 if is_small else 224
    return g.input("image", 1, 3, side, side)


def pooled(g: Graph, x: str) -> str:
    return g.node("Flatten", g.node("GlobalAveragePool", x))


def resnet50(g: Graph, is_small: bool) -> None:
    """With its batch norms folded, as an exporter leaves them."""
    x, channels = g.node("Relu", g.convolution(image(g, is_small), 3, 64, 7, 2)), 64
    x = g.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate([1] if is_small else [3, 4, 6, 3]):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            y = g.node("Relu", g.convolution(x, channels, width))
            y = g.node("Relu", g.convolution(y, width, width, 3, stride))
            y = g.convolution(y, width, 4 * width, gain=0.5)
            shortcut = x if block else g.convolution(x, channels, 4 * width, 1, stride, gain=1)
            x, channels = g.node("Relu", g.node("Add", y, shortcut)), 4 * width
    g.linear(pooled(g, x), channels, 1000, has_bias=True)


def mobilenet_v3(g: Graph, is_small: bool) -> None:
    x, channels = g.node("HardSwish", g.convolution(image(g, is_small), 3, 16, 3, 2)), 16
    for window, wide, outputs, squeezed, activation, stride in MOBILENET_BLOCKS[3:4] if is_small else MOBILENET_BLOCKS:
        y = x if wide == channels else g.node(activation, g.convolution(x, channels, wide))
        y = g.node(activation, g.convolution(y, wide, wide, window, stride, groups=wide))
        if squeezed:
            gate = g.node("Relu", g.convolution(g.node("GlobalAveragePool", y), wide, squeezed))
            y = g.node("Mul", y, g.node("HardSigmoid", g.convolution(gate, squeezed, wide), alpha=1 / 6))
        y = g.convolution(y, wide, outputs, gain=2 if squeezed else 1)
        x, channels = g.node("Add", x, y) if (stride, channels) == (1, outputs) else y, outputs
    x = pooled(g, g.node("HardSwish", g.convolution(x, channels, 6 * channels)))
    g.linear(g.node("HardSwish", g.linear(x, 6 * channels, 1280, has_bias=True)), 1280, 1000, has_bias=True)


def minilm(g: Graph, is_small: bool, tokens: int) -> None:
    """With no padding, and so no mask."""
    width, heads, wide, words = 384, 12, 1536, 512 if is_small else 30522

    def normed_sum(x: str, y: str) -> str:
        return g.node("LayerNormalization", g.node("Add", x, y), g.weight(width), g.bias(width), epsilon=1e-12)

    meanings = g.node("Gather", g.indices("words", tokens, words), g.weight(words, width))
    x = normed_sum(meanings, g.node("Gather", g.indices("positions", tokens), g.weight(512, width)))
    for _ in range(1 if is_small else 6):
        queries, keys, values = (g.linear(x, width, width, has_bias=True) for _ in range(3))
        x = normed_sum(x, g.linear(g.attention(queries, keys, values, heads, heads), width, width, has_bias=True))
        y = g.node("Gelu", g.linear(x, width, wide, has_bias=True))
        x = normed_sum(x, g.linear(y, wide, width, has_bias=True))


def smollm2(g: Graph, is_small: bool, tokens: int) -> None:
    """The last layer has weights of its own, where SmolLM2-135M reads its embeddings again."""
    heads, key_heads, head, wide, words = 9, 3, 64, 1536, 512 if is_small else 49152
    width = heads * head

    def norm(x: str) -> str:
        return g.node("RMSNormalization", x, g.weight(width), epsilon=1e-5)

    def rotated(x: str, count: int) -> str:
        return g.node("RotaryEmbedding", g.linear(x, width, count * head), cosines, sines, num_heads=count)

    x = g.node("Gather", g.indices("words", tokens, words), g.weight(words, width))
    positions = g.indices("positions", tokens)
    cosines, sines = (g.node("Gather", positions, g.weight(2048, head // 2, variance=0.5)) for _ in range(2))
    for _ in range(1 if is_small else 30):
        y = norm(x)
        queries, keys, values = rotated(y, heads), rotated(y, key_heads), g.linear(y, width, key_heads * head)
        y = g.attention(queries, keys, values, heads, key_heads, is_causal=1, cached_width=head)
        x = g.node("Add", x, g.linear(y, width, width))
        y = norm(x)
        y = g.node("Mul", g.node("Swish", g.linear(y, width, wide)), g.linear(y, width, wide))
        x = g.node("Add", x, g.linear(y, wide, width))
    g.linear(g.node("Last", norm(x)), width, words)
