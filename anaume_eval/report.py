"""What an evaluation found, and its form as JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any

from anaume_eval.examples import BadRecord, Example
from anaume_eval.figures import Difference, Figure


@dataclass(frozen=True)
class Contrast:
    """A record on which a model and the baseline differ."""

    example: Example
    baseline: str
    output: str

    @property
    def texts(self) -> list[str]:
        request = self.example.request
        return list(request.texts) if hasattr(request, "texts") else [request.text]


@dataclass
class ModelReport:
    model: str
    """As the user named it."""
    figures: dict[str, Figure]
    thresholds: dict[float, dict[str, Figure]]
    refused: list[BadRecord]
    """The records that it refused and another model answered."""
    differences: dict[str, Difference] = field(default_factory=dict)
    """From the baseline, by the figure's name. A figure that is not comparable has none."""
    contrasts: list[Contrast] = field(default_factory=list)
    not_judged: str | None = None
    """Why the main figure could not show it to be worse, however bad it was."""


@dataclass(frozen=True)
class Report:
    task: str
    records: int
    """How many every model answered. The figures are for these alone."""
    bad: list[BadRecord]
    main: str
    models: list[ModelReport]
    """The first is the baseline."""

    def worse_in(self, model: ModelReport) -> list[str]:
        """The figures that make it worse. Refusals count, or a model could pass by refusing what it finds hard."""
        found = model.differences
        return [name for name in (self.main, "answered") if name in found and found[name].verdict == "worse"]

    def as_json(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "records": self.records,
            "bad": len(self.bad),
            "baseline": self.models[0].model,
            "judged_by": self.main,
            "models": [self._model_as_json(model) for model in self.models],
            "bad_records": [asdict(each) for each in self.bad],
        }

    def _model_as_json(self, model: ModelReport) -> dict[str, Any]:
        content = {"model": model.model, **_values(model.figures), "refused": list(map(asdict, model.refused))}
        if model.thresholds:
            content["thresholds"] = [{"threshold": at, **_values(each)} for at, each in model.thresholds.items()]
        if model is not self.models[0]:
            content |= {
                "worse": bool(self.worse_in(model)) or (None if model.not_judged else False),
                "differences": {name: asdict(each) for name, each in model.differences.items()},
                "not_judged": model.not_judged,
                "most_different": [
                    {"place": each.example.place, "texts": each.texts, "answer": each.example.answer or None}
                    | {"baseline": each.baseline, "output": each.output}
                    for each in model.contrasts
                ],
            }
        return content


def _values(figures: dict[str, Figure]) -> dict[str, Any]:
    return {name: figure.value for name, figure in figures.items()}
