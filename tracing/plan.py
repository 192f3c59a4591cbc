"""Chooses the target and the precision where the user did not. It does not import torch."""

from dataclasses import dataclass

from anaume.bundle.manifest import Manifest, Precision, Target
from anaume.cpus import fast_native_precisions
from anaume.errors import TraceError
from tracing.options import TARGETS_FOR_PRECISION, TraceOptions, check_options


@dataclass(frozen=True)
class Plan:
    target: Target
    precision: Precision
    reason: str | None = None
    """Why `auto` chose this precision. None if the user chose it."""
    instead_of: "Plan | None" = None
    """What the same options give on other CPUs, if this was chosen for its speed on this one."""
    device: str | None = None
    """The GPU of this machine that is about to run the bundle, if there is one."""

    @property
    def fallback(self) -> "Plan | None":
        """What to trace if the model's answers do not hold in this precision."""
        return self.instead_of if self.reason else None

    def explain(self, manifest: Manifest) -> str | None:
        """One line on what `auto` gave, and why."""
        reason = self.reason
        if self.fallback and manifest.precision != self.precision:
            reason = manifest.why_not_int16 or "this bundle was traced before, and no other can be"
        return reason and f"Using {manifest.precision}, because {reason}."


def make_plan(options: TraceOptions, device: str = "cpu", job: Precision | None = None) -> Plan:
    """`job` is the precision in which a batch job began, which `auto` keeps on any CPU."""
    check_options(options)
    target, precision = options.target, options.precision
    if precision == "auto":
        return _auto(target, device, job)
    usual = Plan(target or TARGETS_FOR_PRECISION[precision][0], precision)
    if not target and precision == "int8" and precision in fast_native_precisions():
        return Plan("native", precision, instead_of=usual)
    return usual


def _auto(target: Target | None, device: str, job: Precision | None) -> Plan:
    exact = Plan("onnx", "fp32")
    if device != "cpu" and target in (None, "onnx"):
        if job == "int16":
            raise TraceError(
                f"This job began in int16, which does not run on {device}. "
                "Resume it with ANAUME_DEVICE=cpu, or pass --force to start over."
            )
        return Plan("onnx", "fp32", f"the device is {device}")
    if target:
        return Plan(target, "int16" if target == "native" else "fp32", f"the target is {target}")
    if job == "fp32":
        return Plan("onnx", "fp32", "the job began in it")
    if job == "int16":
        return Plan("native", "int16", "the job began in it", exact)
    if "int16" in fast_native_precisions():
        return Plan("native", "int16", "it is faster on this CPU, and the model's answers hold", exact)
    return Plan("onnx", "fp32", "int16 is known to be faster only on x86-64 Linux with AVX2")
