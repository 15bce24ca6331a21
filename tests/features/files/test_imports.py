import pytest

from thinwire.features.files.code.languages import language_of_path
from thinwire.features.files.documents import Document
from thinwire.features.files.imports import distances, import_graph

# The first file imports the second, which imports the third. Nothing imports the fourth.
PROJECTS = {
    "python": {
        "src/shop/app.py": "import os\nfrom shop.orders import (\n    cart as basket,\n)",
        "src/shop/orders/cart.py": "from ..money import Money",
        "src/shop/money/__init__.py": "",
        "src/shop/other/cart.py": "",
    },
    "typescript": {
        "src/app.ts": "import { a } from './orders/cart.service.js';",
        "src/orders/cart.service.ts": "export * from '../money';",
        "src/money/index.ts": "",
        "src/cart.service.ts": "",
    },
    "go": {
        "main.go": 'import (\n\t"fmt"\n\tc "example.com/shop/orders"\n)',
        "orders/cart.go": 'import "example.com/shop/internal/money"',
        "internal/money/money.go": "",
        "other/cart.go": "",
    },
    "rust": {
        "src/main.rs": "mod orders;",
        "src/orders/mod.rs": "use crate::money::{Money, round};",
        "src/money.rs": "",
        "src/other.rs": "",
    },
    "java": {
        "java/shop/App.java": "import shop.orders.Cart;",
        "java/shop/orders/Cart.java": "class Cart { Money total; }",
        "java/shop/orders/Money.java": "",
        "java/shop/orders/Other.java": "",
    },
}


@pytest.mark.parametrize("files", PROJECTS.values(), ids=list(PROJECTS))
def test_distance_follows_imports_both_ways(files):
    documents = [Document(text, name, f"/project/{name}") for name, text in files.items()]
    graph = import_graph({document: language_of_path(document.name) for document in documents})

    assert list(map(distances(graph, documents[:1]).get, documents)) == [0, 1, 2, None]
    assert list(map(distances(graph, documents[2:3]).get, documents)) == [2, 1, 0, None]
