"""Training a link predictor: full softmax over tails, relation prediction and N3."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.data.query_set import QuerySet
from pyg_cqa.errors import DataError
from pyg_cqa.kernels.softmax_loss import cross_entropy
from pyg_cqa.metrics.evaluation import evaluate
from pyg_cqa.nn.one_hop import OneHopModel
from pyg_cqa.nn.predictors.base import Factorization
from pyg_cqa.reasoning.sampler import one_hop_queries
from pyg_cqa.training.loop import History, seeded, train

_VALIDATION_QUERIES = 4000


@dataclass(frozen=True)
class Pretraining:
    """Settings of :func:`pretrain`.

    Attributes:
        epochs: The most passes over the training facts.
        patience: Stop after this many epochs without a better validation MRR.
        batch_size: Distinct (head, relation) pairs a step; each brings all of its tails.
        learning_rate: Adagrad's.
        n3_weight: The weight of the N3 penalty.
        relation_weight: The weight of relation prediction.
        discount: CKGC's loss: ``max(cross_entropy - log(number of right answers), 0)``.
        exact_gradient: Never sample the softmax's gradient; about half the speed on a CPU.
    """

    epochs: int = 100
    patience: int | None = 5
    batch_size: int = 512
    learning_rate: float = 0.1
    n3_weight: float = 0.05
    relation_weight: float = 1.0
    discount: bool = False
    exact_gradient: bool = False


class PretrainingObjective:
    """The loss of a batch of distinct (head, relation) rows, per fact of an average batch."""

    def __init__(self, model: Factorization, kg: KnowledgeGraph, settings: Pretraining) -> None:
        self.model, self.settings = model, settings
        device = model.entity.device
        self.graph = kg.adjacency("train").to(device)
        self.edge_index, self.edge_type = (part.to(device) for part in kg.edges("train"))
        self.num_rows = len(self.graph.key)
        self.steps_per_epoch = -(-self.num_rows // settings.batch_size)
        if settings.discount:
            pair = self.edge_index[0] * kg.num_nodes + self.edge_index[1]
            _, group, size = pair.unique(return_inverse=True, return_counts=True)
            self.joining_relations = size[group]

    def backward(self, rows: Tensor, edges: Tensor) -> Tensor:
        """Accumulate the gradient of the loss, and return the loss.

        Args:
            rows: The rows of the graph whose tails are predicted.
            edges: The edges whose relations are predicted.
        """
        model, key = self.model, self.graph.key[rows]
        head, relation = key % model.num_nodes, key // model.num_nodes
        # A leaf of their own spares the gathered vectors a second table-sized gradient.
        ids = torch.cat([head, self.edge_index[:, edges].flatten()])
        vectors = model.entity.detach()[ids].requires_grad_()
        head_vector, *ends = vectors.split([len(head), len(edges), len(edges)])
        loss = self._tail_loss(head, relation, head_vector)
        if len(edges):
            loss = loss + self.settings.relation_weight * self._relation_loss(edges, *ends)
        loss.backward()
        assert model.entity.grad is not None and vectors.grad is not None
        model.entity.grad.index_add_(0, ids, vectors.grad)
        return loss.detach()

    def _tail_loss(self, head: Tensor, relation: Tensor, head_vector: Tensor) -> Tensor:
        model, settings = self.model, self.settings
        row, tail = self.graph.gather(head, relation)
        count = self.graph.count(head, relation)
        relation_vector = model.relation.index_select(0, relation)
        query = model.tail_query(head_vector, relation_vector)
        loss = cross_entropy(query, model.tails, row, tail, exact=settings.exact_gradient)
        if settings.discount:
            loss = (loss - count[row].log()).relu()
        penalty = settings.n3_weight * (count * model.n3(head_vector, relation_vector)).sum()
        return (loss.sum() + penalty) * (self.steps_per_epoch / len(self.edge_type))

    def _relation_loss(self, edges: Tensor, head_vector: Tensor, tail_vector: Tensor) -> Tensor:
        scores = self.model.relation_query(head_vector, tail_vector) @ self.model.relation.T
        loss = torch.nn.functional.cross_entropy(scores, self.edge_type[edges], reduction="none")
        if self.settings.discount:
            loss = (loss - self.joining_relations[edges].log()).relu()
        return loss.mean()

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """One epoch: each row once, and each fact once, in one of its two directions."""
        device, steps = self.edge_type.device, self.steps_per_epoch
        num_facts = len(self.edge_type) // 2
        edges = torch.randperm(num_facts) + num_facts * torch.randint(2, (num_facts,))
        edges = edges if self.settings.relation_weight else edges[:0]
        rows = torch.randperm(self.num_rows).to(device)
        return zip(rows.tensor_split(steps), edges.to(device).tensor_split(steps), strict=True)


def pretrain(
    model: Factorization,
    kg: KnowledgeGraph,
    settings: Pretraining = Pretraining(),
    *,
    seed: int = 0,
    time_limit: float | None = None,
) -> History:
    """Train ``model`` on the train split, keeping the epoch with the best one-hop validation MRR.

    Without a valid split all epochs run and the last is kept.
    """
    if len(kg.splits["train"]) == 0:
        raise DataError("the graph has no training facts")
    objective = PretrainingObjective(model, kg, settings)
    optimizer = torch.optim.Adagrad(
        model.parameters(), lr=settings.learning_rate, fused=model.entity.is_cpu
    )

    def run_epoch() -> Iterator[Tensor]:
        for rows, edges in objective.batches():
            optimizer.zero_grad()
            loss = objective.backward(rows, edges)
            optimizer.step()
            yield loss

    queries = QuerySet([one_hop_queries(kg, "valid")]).subsample(_VALIDATION_QUERIES, seed)
    with seeded(seed, model.entity.device):
        return train(
            model,
            run_epoch,
            name="Link predictor",
            epochs=settings.epochs,
            steps_per_epoch=objective.steps_per_epoch,
            validate=(lambda: evaluate(OneHopModel(model), queries).mean_mrr) if queries else None,
            patience=settings.patience,
            time_limit=time_limit,
        )
