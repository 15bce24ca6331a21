"""A source file of any length in each language that has skeletons."""

_BODY = (
    "total_{n} = measure(order.items, {n}) + shipping_cost(order.address, order.weight){end}",
    "notify(order.customer, total_{n}, order.currency, order.reference){end}",
    "record(order.reference, total_{n}, order.created, order.updated){end}",
)
# The head of the file, a function around its body, the end of a statement, and the foot.
_SHAPES = {
    "py": ("import os\n\nclass Shop:\n", "    def {name}(self, order):\n{body}\n", "", ""),
    "ts": (
        "export class Shop<T> {\n",
        "    {name}(order: Order): number {{\n{body}    }}\n",
        ";",
        "}\n",
    ),
    "tsx": (
        "const logo = <img src='logo.png' />;\n",
        "export const {name} = (order: Order) => {{\n{body}}};\n",
        ";",
        "",
    ),
    "js": ("const fs = require('fs');\n", "function {name}(order) {{\n{body}}}\n", ";", ""),
    "go": ("package shop\n\n", "func (s *Shop) {name}(order Order) {{\n{body}}}\n", "", ""),
    "rs": (
        "impl Shop {\n",
        "    pub fn {name}(&self, order: Order) {{\n{body}    }}\n",
        ";",
        "}\n",
    ),
    "java": (
        "public class Shop {\n",
        "    public void {name}(Order order) {{\n{body}    }}\n",
        ";",
        "}\n",
    ),
}
EXTENSIONS = tuple(_SHAPES)


def program(extension="py", functions=50, name="step"):
    head, function, end, foot = _SHAPES[extension]
    bodies = (
        "".join(f"        {line.format(n=n, end=end)}\n" for line in _BODY)
        for n in range(functions)
    )
    parts = (function.format(name=f"{name}_{n}", body=body) for n, body in enumerate(bodies))
    return head + "".join(parts) + foot
