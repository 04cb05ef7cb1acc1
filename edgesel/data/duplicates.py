"""Finding near-duplicates, such as the frames of a clip, among thumbnails.

No distance suits all data: two good parts on one background are closer than two frames of a shaky clip. So a
group is a cluster of single linkage that is much tighter than its distance from everything else.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from edgesel.data.thumbnails import spectra

BLOCK, PARTITIONS = 768, 3  # all pairs are compared within a block, so time grows with the number of blocks
LEAST_DISTANCE = 0.01  # below this is rounding
# A group's longest link over its distance from the rest. A few images are close by chance, but not many.
PAIR_RATIO, CLIP_RATIO, CLIP_SIZE = 0.25, 0.7, 8
COMMON = 0.1  # where this share of the images is in groups, the data is footage, and weaker signs count too
# As shares of a class. A larger cluster is a kind of part rather than a clip, unless its images lie together.
SCATTERED_SHARE, CONTIGUOUS_SHARE = 0.26, 0.55
# The distance between successive images over that between any two, in the given order or a recovered one.
GIVEN_ORDER_RATIO, RECOVERED_ORDER_RATIO = 0.7, 0.3
STRETCHES, SHORTEST_VIDEO = 10, 30  # for each class
LOOSE_STEPS = 0.03  # of the small steps in a sequence may lead from one group to another


def find_groups(thumbnails: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each image, the number of its group. Most are alone in theirs."""
    count, class_sizes = len(classes), np.bincount(classes)[classes]
    if count < 3:
        return np.arange(count)
    tree = _spanning_tree(thumbnails)
    groups = _components(count, _tight_links(tree, class_sizes, PAIR_RATIO))
    if in_company(groups).mean() >= COMMON:
        links = _tight_links(tree, class_sizes, CLIP_RATIO)
        shifted = _tight_links(_spanning_tree(spectra(thumbnails)), class_sizes, CLIP_RATIO)
        # Spectra also join clips of one object in different places, which may be most of a class.
        wider = _components(count, links, shifted)
        modest = np.bincount(wider)[wider] <= SCATTERED_SHARE * class_sizes
        groups = _components(count, links, shifted[:, modest[shifted].all(0)])
    # A long video has no gaps to be cut at.
    for frames in (frames for frames in sequences(classes) if len(frames) >= SHORTEST_VIDEO):
        steps = _steps(thumbnails[frames]) / _spread(thumbnails[frames], classes[frames])
        small = steps < GIVEN_ORDER_RATIO
        if small.mean() > 0.5 and (np.diff(groups[frames]) != 0)[small].mean() > LOOSE_STEPS:
            cut_into_stretches(groups, frames, classes, steps)
    alone = ~in_company(groups)
    for frames in members_of(classes):
        if len(frames) >= SHORTEST_VIDEO and alone[frames].mean() > 0.5:
            points = thumbnails[frames]
            branch = tree if len(frames) == count else _spanning_tree(points)
            spread, order = _spread(points, classes[frames]), _along_tree(branch)
            steps = _steps(points[order]) / spread
            if np.median(steps) < RECOVERED_ORDER_RATIO and branch.data.max() < GIVEN_ORDER_RATIO * spread:
                cut_into_stretches(groups, frames[order], classes, steps)
    return np.unique(groups, return_inverse=True)[1]


def in_company(groups: np.ndarray) -> np.ndarray:
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return sizes[numbers] > 1


def members_of(keys: np.ndarray) -> list[np.ndarray]:
    """The indices that share each key, in order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def sequences(classes: np.ndarray) -> list[np.ndarray]:
    """What may be in the order of time: each class if they lie in turn, as folders do, or else everything."""
    members = members_of(classes)
    return members if np.count_nonzero(np.diff(classes)) < len(members) else [np.arange(len(classes))]


def cut_into_stretches(
    groups: np.ndarray, frames: np.ndarray, classes: np.ndarray, steps: np.ndarray | None = None
) -> None:
    """Makes a group of each. A cut moves to the largest of the `steps` near it, where a clip may end."""
    count = min(STRETCHES * len(np.unique(classes[frames])), max(STRETCHES, len(frames) // SHORTEST_VIDEO))
    length = max(2, len(frames) // count)
    cuts = range(length, len(frames) - length // 2, length)
    moved = [
        cut if steps is None else cut - length // 2 + 1 + steps[cut - length // 2 :][:length].argmax()
        for cut in cuts
    ]
    for number, stretch in enumerate(np.split(frames, moved), groups.max() + 1):
        groups[stretch] = number


def _steps(points: np.ndarray) -> np.ndarray:
    return _distances(points[:-1], points[1:])


def _spread(points: np.ndarray, classes: np.ndarray) -> float:
    """The usual distance between two images of one class."""
    shuffled = np.lexsort([np.random.default_rng(0).random(len(points)), classes])
    return float(np.median(_steps(points[shuffled])))


def _along_tree(tree: sparse.coo_array) -> np.ndarray:
    """From one end to the other, which puts a shuffled video back in order."""
    end = csgraph.dijkstra(tree, directed=False, indices=0).argmax()
    return np.argsort(csgraph.dijkstra(tree, directed=False, indices=end), kind="stable")


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(np.linalg.norm(a - b, axis=1), LEAST_DISTANCE)


def _blocks(points: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """A random projection tree's leaves."""
    blocks, waiting = [], [np.arange(len(points))]
    while waiting:
        rows = waiting.pop()
        if len(rows) <= BLOCK:
            blocks.append(rows)
            continue
        sample = points[random.choice(rows, 64)]
        sample -= sample.mean(0)
        direction = sample.T @ (sample @ (random.standard_normal(64, np.float32) @ sample))
        cut = int(len(rows) * random.uniform(0.35, 0.65))
        waiting += np.split(rows[np.argsort(points[rows] @ direction, kind="stable")], [cut])
    return blocks


def _spanning_tree(points: np.ndarray) -> sparse.coo_array:
    """Nearly the minimum one, from those of overlapping blocks and the links between successive images."""
    count = len(points)
    random = np.random.default_rng(0)
    links = [np.stack([np.arange(count - 1), np.arange(1, count)])]
    for _ in range(PARTITIONS if count > BLOCK else 1):
        links += [rows[_prim(points[rows])] for rows in _blocks(points, random)]
    pairs = np.sort(np.concatenate(links, axis=1), axis=0)
    first, second = np.divmod(np.unique(pairs[0] * count + pairs[1]), count)
    chunks = (slice(start, start + 8192) for start in range(0, len(first), 8192))
    lengths = np.concatenate([_distances(points[first[at]], points[second[at]]) for at in chunks])
    graph = sparse.csr_matrix((lengths, (first, second)), shape=(count, count))
    return csgraph.minimum_spanning_tree(graph).tocoo()


def _prim(points: np.ndarray) -> np.ndarray:
    """The minimum spanning tree's links, as (2, N - 1). SciPy's is slow on dense graphs."""
    squares = (points**2).sum(1)
    distances = squares[:, None] + squares - 2 * points @ points.T
    nearest, barred = np.full(len(points), np.inf, np.float32), np.zeros(len(points), np.float32)
    order = [0]
    for _ in range(len(points) - 1):
        barred[order[-1]] = np.inf
        np.minimum(nearest, distances[order[-1]], out=nearest)
        nearest += barred
        order.append(int(nearest.argmin()))
    joined = np.array(order)
    rank = np.argsort(joined)
    np.putmask(distances, rank >= rank[:, None], np.inf)
    return np.stack([np.arange(len(points)), distances.argmin(1)])[:, 1:]


def _tight_links(tree: sparse.coo_array, class_sizes: np.ndarray, pair_ratio: float) -> np.ndarray:
    """Joins the tree's links from the shortest up, and keeps those inside clusters that stand apart."""
    count = len(class_sizes)
    by_length = np.argsort(tree.data, kind="stable")
    first, second, lengths = (part[by_length] for part in (tree.row, tree.col, tree.data))
    # Nodes below `count` are images, and node `count + n` is the cluster that link n completes.
    top, parent = list(range(2 * count - 1)), list(range(2 * count - 1))
    size, room, low, high = [1] * count, class_sizes.tolist(), list(range(count)), list(range(count))
    height = [0.0] * count + lengths.tolist()
    apart = [False] * (2 * count - 1)
    ratios = [0.0, *np.linspace(pair_ratio, CLIP_RATIO, CLIP_SIZE - 1).tolist()]  # by size, from 1
    for node, ends in enumerate(zip(first.tolist(), second.tolist(), strict=True), count):
        halves = []
        for half in ends:
            while top[half] != half:
                top[half] = top[top[half]]
                half = top[half]
            top[half] = parent[half] = node
            contiguous = high[half] - low[half] < 1.1 * size[half]
            fits = size[half] <= (CONTIGUOUS_SHARE if contiguous else SCATTERED_SHARE) * room[half]
            if fits and height[half] < ratios[min(size[half], CLIP_SIZE) - 1] * height[node]:
                apart[half] = True
            halves.append(half)
        a, b = halves
        size.append(size[a] + size[b])
        low.append(min(low[a], low[b]))
        high.append(max(high[a], high[b]))
        room.append(max(room[a], room[b]))
    for node in reversed(range(2 * count - 1)):
        apart[node] = apart[parent[node]] or apart[node]
    return np.stack([first, second])[:, np.array(apart[count:], bool)]


def _components(count: int, *links: np.ndarray) -> np.ndarray:
    first, second = np.concatenate(links, axis=1)
    graph = sparse.coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]
