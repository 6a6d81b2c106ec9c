"""The layout of the segmenter's output: one vector for each 4 x 4 cell of the canvas."""

CELL_PX = 4
CENTER = 0  # logit: a defect's center is here
BOX = slice(1, 5)  # from the cell's center to the box's left, top, right and bottom
MASK = slice(5, 9)  # logits of the cell's 2 x 2 quarters, row by row
FIRST_CLASS = 9  # logits, to the end
# A distance is BOX_UNIT_PX * exp(value * BOX_GAIN): the values then span about what the logits
# do, so that one 8-bit scale serves all.
BOX_UNIT_PX = 12.0
BOX_GAIN = 0.3
# Radius of the receptive field of a cell: tiles that overlap by it agree exactly.
RECEPTIVE_FIELD_PX = 112
BLOCK_PX = 16  # the proposal network outputs one logit for each square of this side
PROBABILITY_OFFSET = 1e-3  # added to a network's class probability before its logarithm
INPUT_SCALE = 1 / 48  # the network input is (pixel - WOOD_LEVEL) * INPUT_SCALE
