"""Plans calls on NumPy arrays for a GPU that need not be there."""

from kernloom.runtime.binding import plan_untuned
from kernloom.runtime.device import H100
from kernloom.runtime.inspection import described


def plan_for_gpu(kernel, *args, device=H100, **kwargs):
    record, (request, _, _), _ = described(kernel, args, kwargs)
    return plan_untuned(record, request._replace(device=device))


def constant(plan, name):
    """In the Config of its first launch, as C++."""
    return dict(plan.launches[0].program.config)[f"static constexpr auto {name}"]
