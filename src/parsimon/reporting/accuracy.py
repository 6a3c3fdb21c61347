"""How well a fit predicts rows that it has not seen, or why that is not known."""

from dataclasses import dataclass
from typing import Any

from parsimon.inference.evaluation.evaluate import evaluate
from parsimon.inference.evaluation.result import Evaluation
from parsimon.reporting.common import Topic

_TITLE = "How well it predicts"
_SCALES = {  # by the leading score
    "r2": "R² is the share of the variance that is predicted: 0 is no use, and 1 is perfect.",
    "auc": "AUC is how often two rows of different classes are ranked rightly: 0.5 is a guess, and 1 is perfect.",
    "deviance_explained": "Deviance explained is the share of the loss that is removed: 0 is no use, and 1 is perfect.",
    "concordance": "Concordance is how often two rows are put in the right order: 0.5 is a guess, and 1 is perfect.",
}


@dataclass(frozen=True)
class Accuracy:
    evaluation: Evaluation | None
    supported: dict[str, float] | None = None  # the supported model's scores
    obstacle: str = ""  # a sentence on why there is no evaluation

    @classmethod
    def measure(cls, model: Any, X: Any, y: Any, **options: Any) -> "Accuracy":
        """`options` are those of `evaluate`. A fit is worth showing even if it cannot be scored."""
        try:
            evaluation = evaluate(model, X, y, **options)
            return cls(evaluation, evaluation.supported)
        except ValueError as error:
            return cls(None, obstacle=f"Accuracy could not be measured. {error}")

    def claim(self, target: str, has_rival: bool) -> list[str]:
        """In words alone. The baseline is a rival if it knows something, as adjusted columns do."""
        if self.evaluation is None:
            return []
        than = f" better than {self.evaluation.baseline_name}"
        if self.evaluation.beats_baseline:
            return [f"The columns predict {target}{than if has_rival else ''}."]
        return [f"The columns are not shown to predict {target}{than}."]

    def figures(self) -> list[str]:
        return [] if self.evaluation is None else [self.evaluation.headline()]

    def topic(self, pictures: list[str]) -> Topic:
        if self.evaluation is None:
            return Topic(_TITLE, before=[self.obstacle])
        scale = _SCALES.get(next(iter(self.evaluation.scores)), "")
        table, remarks = self.evaluation.cells(), self.evaluation.remarks()
        return Topic(_TITLE, table=table, caption=remarks, pictures=pictures, glossary=scale)

    def record(self) -> dict[str, Any]:
        """For --json. Each is None where it was not measured."""
        fields = {"held_out": "scores", "baseline": "baseline", "held_out_intervals": "intervals"}
        found = {key: self.evaluation and getattr(self.evaluation, name) for key, name in fields.items()}
        return found | {"supported_held_out": self.supported}

    def methods(self) -> list[str]:
        if self.evaluation is None:
            return []
        return [f"Accuracy was estimated by {self.evaluation.method}.", *self.figures()]
