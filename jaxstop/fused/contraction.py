"""Which products are fused with the sums that take them, and so are not rounded.

This is settled in the graph, and LLVM is allowed none of its own. A value that is computed in two
loops then has the same bits in both, as `x == x.max()` needs.
"""

from collections import Counter

from jaxstop.fused.graph import Node


def contracted(nodes: list[Node]) -> list[Node]:
    """Without the products that only a sum uses. That sum is changed to take their factors.

    An `add` or a `sub` becomes an `fma`, whose detail is the place of any operand to negate. A
    `reduce` gains the second factor as its last argument.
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
