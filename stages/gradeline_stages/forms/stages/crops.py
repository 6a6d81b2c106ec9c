"""The crop stage: images of the fields that may need review, and of their page."""

from typing import Literal

import cv2

from gradeline_stages.core.piece import Piece
from gradeline_stages.core.schema import Schema
from gradeline_stages.forms import page_images
from gradeline_stages.forms.resources import FormStage
from gradeline_stages.forms.stages.registration import crop_field, get_page_transform
from gradeline_stages.forms.stages.validation import ACROSS_PAGES, get_page_equations

JPEG_QUALITY = 85


class FieldCropParams(Schema):
    """The values of `store.thumbnails` and `store.thumbnail_px`."""

    scans: Literal["none", "doubtful", "all"] = "none"
    side_px: int | None = None


class FieldCropStage(FormStage):
    """Attach a JPEG, by field name, of each image field, field in review, or cross-page summand.

    It also sets the result's `page_location` and, unless `scans` is "none", attaches the scan.
    """

    needs = ("image", "placement", "verdict")
    runs_after_failure = True
    Params = FieldCropParams

    def __call__(self, piece: Piece) -> None:
        has_failed = piece.result.status == "failed"
        if not has_failed:
            self._attach_crops(piece)
        if self.params.scans != "none" and piece.image is not None:
            side_px = self.params.side_px or page_images.DEFAULT_SIDE_PX
            name = page_images.get_scan_name(0 if has_failed else piece.result.template_page or 0)
            # The store ignores `is_preview` if the page's document is in review.
            piece.attachments[name] = page_images.encode_scan(
                page_images.limit_size(piece.image, side_px),
                is_preview=self.params.scans != "all" and not has_failed,
            )

    def _attach_crops(self, piece: Piece) -> None:
        result = piece.result
        assert result.template and result.template_page and piece.image is not None
        template = self.resources.templates[result.template]
        result.page_location = page_images.locate_page(
            get_page_transform(piece), template.pages[result.template_page - 1], piece.image
        )
        readings = result.fields or {}
        summed_names = {
            name
            for equation in get_page_equations(template, ACROSS_PAGES)
            for name in equation.signs
        }
        for field in template.get_page_fields(result.template_page):
            needs_review = result.doubts or readings[field.name].status == "review"
            if needs_review or field.type == "image" or field.name in summed_names:
                crop = crop_field(piece, self.resources, field)
                jpeg = cv2.imencode(".jpg", crop, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
                piece.attachments[field.name] = jpeg.tobytes()
