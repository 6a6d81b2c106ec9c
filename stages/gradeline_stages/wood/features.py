"""Stages 4 and 5: Gabor jets, then SOM histograms, of each region and of the clear wood."""

from gradeline_stages.core.piece import Piece
from gradeline_stages.features.gabor import compute_gabor_jets, create_gabor_bank
from gradeline_stages.features.novelty import measure_clear_texture, measure_surface_texture
from gradeline_stages.features.regions import extract_region_patches
from gradeline_stages.wood.resources import WoodStage

GABOR_BANK = create_gabor_bank()


class GaborStage(WoodStage):
    needs = ("canvas", "outline", "regions")
    gives = ("jets", "texture")

    def __call__(self, piece: Piece) -> None:
        result = piece.result
        assert piece.canvas is not None and piece.regions is not None
        assert result.width_mm is not None and result.length_mm is not None
        piece.jets = compute_gabor_jets(
            extract_region_patches(piece.canvas, piece.regions.boxes), GABOR_BANK
        )
        piece.texture = measure_surface_texture(
            piece.canvas, (result.width_mm, result.length_mm), GABOR_BANK
        )


class SomStage(WoodStage):
    needs = ("canvas", "jets", "texture")
    gives = ("features",)

    def __call__(self, piece: Piece) -> None:
        model, result = self.resources.model, piece.result
        assert piece.canvas is not None and piece.jets is not None and piece.texture is not None
        if len(piece.jets.patches):
            piece.features = model.feature_extractor.extract_features(piece.jets)
        lacks_outline = len(result.cut_sides) == 4 and not model.manifest.fills_frame
        scores = model.novelty.compute_scores(piece.texture, piece.canvas, lacks_outline)
        if scores["texture"] > 1 and piece.regions:
            assert result.width_mm is not None and result.length_mm is not None
            size_mm = (result.width_mm, result.length_mm)
            texture = measure_clear_texture(piece.canvas, size_mm, GABOR_BANK, piece.regions.boxes)
            if texture is not None:
                scores = model.novelty.compute_scores(texture, piece.canvas, lacks_outline)
        result.novelty = round(max(scores.values()), 2)
        result.doubts += [
            f"its {aspect} is unlike the wood that the model knows (novelty {score:.2f}, limit 1)"
            for aspect, score in scores.items()
            if score > 1
        ]
