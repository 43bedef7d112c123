"""Works round initcheck's two blind spots, so that the rest of a product is still checked."""

from kernloom.runtime.layout import dense_view
from kernloom.runtime.patterns.contract import launches, sides
from kernloom.runtime.patterns.map import plan_copy


def store_without_tensor_maps(monkeypatch):
    """It does not see what they write. Lanes store instead, as they do for unaligned rows."""
    tensor_map = sides.tensor_map

    def of_inputs_only(problem, slot, *rest):
        return tensor_map(problem, slot, *rest) if slot < problem.inputs else None

    monkeypatch.setattr(sides, "tensor_map", of_inputs_only)


def fill_before_repacking(monkeypatch):
    """It takes cp.async to read a whole line, and so a repacked slice's padding too."""
    launches_of = launches.of

    def with_fills(program, blueprint, first_workspace):
        steps, sizes = launches_of(program, blueprint, first_workspace)
        problem, fills = blueprint.problem, []
        for number, (slot, source, _, positions) in enumerate(problem.repacks):
            if positions or [each.slot for each in problem.repacks[:number]].count(slot):
                continue  # its source has no first element to fill with
            workspace = dense_view(source.dtype, (sizes[number] // source.dtype.size,))
            first_element = source._replace(shape=workspace.shape, strides=(0,))
            slots = (problem.operands[slot].slot, first_workspace + number)
            fills.append(plan_copy(first_element, workspace, slots, problem.device))
        return (*fills, *steps), sizes

    monkeypatch.setattr(launches, "of", with_fills)
