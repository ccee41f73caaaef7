"""What the numbers in the exported files stand for."""

from typing import NamedTuple

from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy
from oct_pipeline.writers.label_masks import layer_labels, slab_labels


class LegendLine(NamedTuple):
    content: str
    """The end of the file's name, without its suffix."""
    number: int
    """A voxel's value or a segment's number; in a file of surfaces, the index along the row axis."""
    name: str
    meaning: str


def legend_lines(anatomy: Anatomy) -> list[LegendLine]:
    """For the files of both formats of a scan that holds this anatomy."""
    lines = [LegendLine("layers", number, *label) for number, label in enumerate(layer_labels(), 1)]
    lines += [LegendLine("surfaces", index, row.name, row.words) for index, row in enumerate(SEVEN_SURFACES.surfaces)]
    if anatomy.extra_names:
        lines += [LegendLine("slabs", number, *label) for number, label in enumerate(slab_labels(anatomy), 1)]
    lines += [LegendLine(f"surface-{name}", 0, name, anatomy.surface(name).words) for name in anatomy.extra_names]
    for number, lesion in enumerate(anatomy.lesions, 1):
        lines.append(LegendLine(f"lesion-{lesion.name}", 1, lesion.name, lesion.words))
        lines.append(LegendLine("lesions", number, lesion.name, lesion.words))
    return lines
