"""Ways to damage a file. Each takes a random generator and the layout, and changes the bytes."""

from struct import pack_into

from edgeckpt.storage.lmdb.header import Meta
from edgeckpt.storage.lmdb.pages import HEAD, NO_PAGE, PAGE_SIZE, TREE, WORD, Page
from edgeckpt.storage.tables import TABLES

META_BYTES = HEAD.size + 8 + 4 * WORD.size + 2 * TREE.size


class Layout:
    """Where the live pages of a sound file are, and the pointers to them."""

    def __init__(self, data):
        self.data = data
        metas = [Meta.parse(data[start:]) for start in (0, PAGE_SIZE)]
        self.meta = max(metas, key=lambda meta: meta.transaction)
        self.tree_pages = []
        self.leaves = {}  # by table
        self.pointers = []  # the position of each in the file, and the page that it names
        self._walk(self.meta.free.root)
        self.tree_pages.append(self.meta.main.root)
        main_nodes_at = HEAD.size + HEAD.unpack_from(data, self.meta.main.root * PAGE_SIZE)[-1]
        for table in TABLES:
            name_at = data.index(table.record_key, self.meta.main.root * PAGE_SIZE + main_nodes_at)
            record_at = name_at + (len(table.record_key) + 1 & ~1)
            if (root := TREE.unpack_from(data, record_at)[-1]) != NO_PAGE:
                self.pointers.append((record_at + TREE.size - WORD.size, root))
                self.leaves[table.name] = self._walk(root)

    def page(self, number):
        return Page(number, self.data[number * PAGE_SIZE : (number + 1) * PAGE_SIZE])

    def node_at(self, page, node):
        return page.number * PAGE_SIZE + HEAD.size + node

    def value_at(self, page, node):
        return self.node_at(page, node) + 8 + (len(page.key(node)) + 1 & ~1)

    def older_versions(self, number):
        """Free pages that once stood where this one does, judged by their keys."""
        live = self.page(number)
        keys = {live.key(node) for node in live.nodes} - {b""}
        return [
            other
            for other in range(2, len(self.data) // PAGE_SIZE)
            if other not in self.tree_pages
            and (page := self.page(other)).well_formed
            and page.is_leaf == live.is_leaf
            and keys & {page.key(node) for node in page.nodes}
        ]

    def _walk(self, number):
        page = self.page(number)
        assert page.well_formed
        self.tree_pages.append(number)
        if page.is_leaf:
            return [page]
        self.pointers += [(self.node_at(page, node), page.child(node)) for node in page.nodes]
        return [leaf for node in page.nodes for leaf in self._walk(page.child(node))]


def flip(rng, data, position):
    data[position] ^= 1 << rng.randrange(8)


def flipped_bits(rng, layout, data):
    for _ in range(rng.choice([1, 1, 4, 16])):
        flip(rng, data, rng.randrange(len(data)))


def flip_in_a_tree_page(rng, layout, data):
    flip(rng, data, rng.choice(layout.tree_pages) * PAGE_SIZE + rng.randrange(PAGE_SIZE))


def flip_in_the_structure(rng, layout, data):
    """In what LMDB itself follows: a page's head, its offsets, a node's head, key or pointer."""
    page = layout.page(rng.choice(layout.tree_pages))
    node, start = rng.choice(page.nodes), page.number * PAGE_SIZE
    places = [
        start + rng.randrange(HEAD.size),
        start + HEAD.size + rng.randrange(2 * len(page.nodes)),
        layout.node_at(page, node) + rng.randrange(8),
        layout.node_at(page, node) + rng.randrange(8),
        layout.node_at(page, node) + rng.randrange(8 + len(page.key(node))),
    ]
    if page.is_leaf:
        size = 3 * WORD.size if node in page.extents else len(page.inline_value(node))
        places.append(layout.value_at(page, node) + rng.randrange(size))
    flip(rng, data, rng.choice(places))


def flip_in_a_meta_page(rng, layout, data):
    flip(rng, data, rng.choice([0, PAGE_SIZE]) + rng.randrange(META_BYTES))


def stale_pointer(rng, layout, data):
    """The worst that flips can do: lead to an older version of a page, with valid checksums."""
    for position, number in rng.sample(layout.pointers, len(layout.pointers)):
        if older := layout.older_versions(number):
            return pack_into("@H", data, position, rng.choice(older))
    raise AssertionError("the file holds no older version of any page")


def zeroed_page(rng, layout, data):
    number = rng.choice([rng.randrange(len(data) // PAGE_SIZE), rng.choice(layout.tree_pages)])
    data[number * PAGE_SIZE : (number + 1) * PAGE_SIZE] = bytes(PAGE_SIZE)


def ruined_sector(rng, layout, data):
    start = rng.choice(layout.tree_pages) * PAGE_SIZE + 512 * rng.randrange(8)
    data[start : start + 512] = rng.choice([bytes(512), b"\xff" * 512, rng.randbytes(512)])


def truncation(rng, layout, data):
    used = (layout.meta.last_page + 1) * PAGE_SIZE
    size = rng.choice([rng.randrange(used), used - rng.randrange(1, 20 * PAGE_SIZE)])
    del data[size - rng.choice([0, size % PAGE_SIZE]) :]


KINDS = (
    flipped_bits,
    flip_in_a_tree_page,
    flip_in_the_structure,
    flip_in_a_meta_page,
    stale_pointer,
    zeroed_page,
    ruined_sector,
    truncation,
)
