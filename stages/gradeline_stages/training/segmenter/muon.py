"""The Muon optimizer (Jordan et al., 2024), in a form that a CUDA graph can capture.

`torch.optim.Muon` reads its learning rate on the host and orthogonalizes one matrix at a time.
"""

import torch

MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_ITERATIONS = 5
ADAMW_UPDATE_RMS = 0.2  # updates are scaled to it, so that AdamW's learning rates apply


class BatchedMuon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalized updates, for 2-D parameters.

    Matrices with the same row count are zero-padded and orthogonalized as one batch. A group's
    `lr` may be a tensor on the parameters' device.
    """

    def __init__(self, matrices: list[torch.nn.Parameter], lr: float, weight_decay: float) -> None:
        groups = [
            {"params": [matrix for matrix in matrices if len(matrix) == row_count]}
            for row_count in sorted({len(matrix) for matrix in matrices})
        ]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            column_count = max(matrix.shape[1] for matrix in matrices)
            gradients = matrices[0].new_zeros(len(matrices), len(matrices[0]), column_count)
            for matrix, padded in zip(matrices, gradients, strict=True):
                padded[:, : matrix.shape[1]] = matrix.grad
            state = self.state[matrices[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            state["momentum"].lerp_(gradients, 1 - MOMENTUM)
            updates = _orthogonalize(gradients.lerp_(state["momentum"], MOMENTUM)) * group["lr"]
            decay_factor = 1 - group["lr"] * group["weight_decay"]
            for matrix, update in zip(matrices, updates, strict=True):
                scale = ADAMW_UPDATE_RMS * max(matrix.shape) ** 0.5
                matrix.mul_(decay_factor).sub_(update[:, : matrix.shape[1]], alpha=scale)


def _orthogonalize(matrices: torch.Tensor) -> torch.Tensor:
    """Move the singular values of each matrix close to 1, by Newton-Schulz iteration."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    if matrices.is_cuda:
        matrices = matrices.bfloat16()
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices.float()
