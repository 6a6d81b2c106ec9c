"""PDFs with form fields and a text layer, written without a library."""

import zlib

from support.forms import HEIGHT, WIDTH


def write_fillable_pdf(path, page, annotations, rotation=0, operators=""):
    """Write a PDF with one point for each pixel of `page`, and then the content `operators`."""
    references = " ".join(f"{6 + index} 0 R" for index in range(len(annotations)))
    font = "<</Font<</Helv<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    content = f"q {WIDTH} 0 0 {HEIGHT} 0 0 cm /Page Do Q {operators}"
    pixels = zlib.compress(page.tobytes()).decode("latin-1")
    objects = [
        f"<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[{references}]/DR{font}>>>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 {WIDTH} {HEIGHT}]/Rotate {rotation}"
        f"/Contents 4 0 R/Resources<</XObject<</Page 5 0 R>>{font[2:]}"
        f"/Annots[{references}]>>",
        f"<</Length {len(content)}>>stream\n{content}\nendstream",
        f"<</Subtype/Image/Width {WIDTH}/Height {HEIGHT}/ColorSpace/DeviceGray/BitsPerComponent 8"
        f"/Filter/FlateDecode/Length {len(pixels)}>>stream\n{pixels}\nendstream",
        *annotations,
    ]
    text = "%PDF-1.7\n"
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for object_id, body in enumerate(objects, 1):
        table += f"{len(text):010d} 00000 n \n"
        text += f"{object_id} 0 obj\n{body}\nendobj\n"
    trailer = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF\n"
    path.write_bytes((text + table + trailer).encode("latin-1"))
