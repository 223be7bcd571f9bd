"""Floating-point contraction: fusing products with the sums that use them, without rounding.

`Kernel` settles this in the graph, and LLVM is allowed no contraction of its own. A value that is
computed in two loops then has the same bits in both, as `x == x.max()` needs.
"""

from collections import Counter

from jaxstop.fused.graph import Node


def contracted(nodes: list[Node]) -> list[Node]:
    """Turn a·b + c into a fused multiply-add wherever nothing else uses a·b.

    The graph's nodes are changed in place, and returned without the absorbed products. An `add` or
    a `sub` becomes an `fma`, whose `detail` is the position of any operand to negate. A `reduce`
    that sums products gains the second factor as its last argument.
    """
    uses, absorbed = Counter(arg for each in nodes for arg in each.args), set()

    def absorbs(user: Node, x: Node) -> bool:
        is_product = x.op == "mul" and x.dtype.kind == "f" and uses[x] == 1
        return is_product and x.loop is user.loop and x.nest == user.nest

    for each in nodes:
        if each.op in ("add", "sub"):
            for side, (product, other) in enumerate([each.args, each.args[::-1]]):
                if absorbs(each, product):
                    each.detail = None if each.op == "add" else 0 if side else 2
                    each.op, each.args = "fma", (*product.args, other)
                    absorbed.add(product)
                    break
        elif each.op == "reduce" and each.detail[0] == "add" and absorbs(each, each.args[0]):
            product, identity = each.args
            each.args = product.args[0], identity, product.args[1]
            absorbed.add(product)
    return [each for each in nodes if each not in absorbed]
