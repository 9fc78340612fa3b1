from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler
from torch_geometric.data import Batch
from torch_geometric.utils import cumsum

from pyg_cqa.data.query_batch import QueryBatcher, attach, stacked_ids
from pyg_cqa.data.ragged import Ragged
from pyg_cqa.datasets.query_dataset import QueryDataset
from pyg_cqa.errors import DataError


class QueryLoader(DataLoader):
    """Gives the batches of PyG's ``DataLoader`` without building a graph for each query.

    The dataset's transform runs once for each shape, so it must depend on the structure alone, as
    those of :mod:`pyg_cqa.transforms` do.

    Args:
        dataset: The queries, or a subset of them such as ``dataset[:100]``.
        batch_size: Queries in a batch.
        shuffle: Whether to draw a new order for each epoch.
        drop_last: Whether to leave out a last batch that is not full.
        generator: The source of the order; by default torch's.
        **kwargs: ``num_workers`` and other arguments of :class:`torch.utils.data.DataLoader`.
    """

    def __init__(
        self,
        dataset: QueryDataset,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        generator: torch.Generator | None = None,
        **kwargs: Any,
    ) -> None:
        if batch_size < 1 or len(dataset) == 0:
            raise DataError(
                f"cannot load {len(dataset)} queries in batches of {batch_size}; "
                "both must be 1 or more"
            )
        order = _Order(len(dataset), batch_size, shuffle, drop_last, generator)
        super().__init__(
            _Batches(dataset), None, sampler=order, collate_fn=_same, generator=generator, **kwargs
        )


class _Order(Sampler[Tensor]):
    def __init__(
        self, size: int, step: int, shuffle: bool, drop: bool, generator: torch.Generator | None
    ) -> None:
        self.size, self.step, self.shuffle, self.generator = size, step, shuffle, generator
        self.count = size // step if drop else -(-size // step)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Tensor]:
        order = torch.arange(self.size)
        if self.shuffle:
            order = torch.randperm(self.size, generator=self.generator)
        return iter(order.split(self.step)[: self.count])


class _Batches(Dataset[Batch]):
    def __init__(self, dataset: QueryDataset) -> None:
        self.tables = list(dataset.queries.values())
        self.starts = cumsum(torch.tensor(list(map(len, self.tables))))
        self.which, self.ids = stacked_ids(dataset.queries)
        self.batcher = QueryBatcher([table.shape for table in self.tables], dataset.transform)
        self.subset = None if dataset._indices is None else torch.tensor(dataset._indices)
        self.size = len(dataset)
        if dataset.transform is not None:
            self._check_transform(dataset)

    def _check_transform(self, dataset: QueryDataset) -> None:
        index = torch.cat([self.starts[:-1], self.starts[1:] - 1])
        expected = Batch.from_data_list([dataset.transform(dataset.get(i)) for i in index.tolist()])
        found = self._gather(index)
        for key, value in expected:
            if key not in found or (torch.is_tensor(value) and not torch.equal(value, found[key])):
                raise DataError(
                    f"{key!r} from {dataset.transform} is not a tensor that depends on the shape "
                    "alone; use torch_geometric.loader.DataLoader with this transform"
                )

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Tensor) -> Batch:
        return self._gather(index if self.subset is None else self.subset[index])

    def _gather(self, index: Tensor) -> Batch:
        which = self.which[index]
        batch = self.batcher(which, self.ids[index])
        row, back = index - self.starts[which], which.argsort(stable=True).argsort()
        parts = [self.tables[i][row[which == i]] for i in which.unique().tolist()]
        for kind in "easy", "hard":
            answers = Ragged.cat([getattr(part, kind) for part in parts])[back]
            attach(batch, kind, answers.values.long(), answers.ptr)
            attach(batch, f"num_{kind}", answers.sizes, torch.arange(len(index) + 1))
        return batch


def _same(batch: Any) -> Any:
    return batch
