"""Queries on the stored JPEGs: thumbnails, live previews, and those of corrected pieces."""

import sqlite3

from gradeline_stages.core.image_metadata import ImageMetadata, read_metadata

HEADER_BYTES = 200  # enough for the JPEG comment that holds the metadata
_ALL_IMAGES = """(
    SELECT face, jpeg FROM thumbnails WHERE piece = :piece
    UNION ALL SELECT face, jpeg FROM recent_pictures WHERE piece = :piece
    UNION ALL SELECT face, jpeg FROM corrected_pictures WHERE piece = :piece
)"""


def get_image_metadata(
    connection: sqlite3.Connection, row_id: int
) -> dict[str | None, ImageMetadata]:
    """Return the metadata of each image of the piece `row_id`, by face or field name."""
    query = f"SELECT face, substr(jpeg, 1, {HEADER_BYTES}) FROM {_ALL_IMAGES}"
    return {
        face: read_metadata(header) for face, header in connection.execute(query, {"piece": row_id})
    }


def get_stored_image(connection: sqlite3.Connection, row_id: int, face: str | None) -> bytes | None:
    """Return the JPEG of the face or field `face` of the piece `row_id`, or None."""
    query = f"SELECT jpeg FROM {_ALL_IMAGES} WHERE face IS :face"
    row = connection.execute(query, {"piece": row_id, "face": face}).fetchone()
    return row and row[0]


def pin_images(connection: sqlite3.Connection, row_id: int) -> None:
    """Copy the images of the piece `row_id` to the table that is never pruned."""
    connection.execute(
        f"""INSERT INTO corrected_pictures SELECT :piece, face, jpeg FROM {_ALL_IMAGES}
        WHERE NOT EXISTS (SELECT 1 FROM corrected_pictures WHERE piece = :piece)""",
        {"piece": row_id},
    )


def list_newest_with_images(connection: sqlite3.Connection, limit: int) -> list[int]:
    """Return the row ids of up to `limit` pieces that have an image, newest first."""
    rows = connection.execute(
        """SELECT piece FROM thumbnails UNION SELECT piece FROM recent_pictures
        ORDER BY piece DESC LIMIT ?""",
        (limit,),
    )
    return [row_id for (row_id,) in rows]
