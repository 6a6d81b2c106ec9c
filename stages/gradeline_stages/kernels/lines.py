"""Line-scan kernels: pixel unpacking, flat-field correction and piece tracking."""

import numpy as np

from gradeline_stages.kernels.compile import kernel

# A track's columns. Lines are counted from the stream's start, and x is in cells.
ID, FIRST, LAST, LEFT, RIGHT, LOW, HIGH, DAMAGED, CONTINUES = range(9)
TRACK_COLUMNS = 9


@kernel
def unpack_12_bit(data: np.ndarray, is_low_first: bool) -> np.ndarray:
    """Unpack two 12-bit pixels from every three bytes.

    Parameters
    ----------
    data : (3 * N,) ndarray of uint8
    is_low_first : bool
        True for Mono12p, False for Mono12Packed.

    Returns
    -------
    pixels : (2 * N,) ndarray of uint16
    """
    pixels = np.empty(len(data) // 3 * 2, np.uint16)
    for i in range(len(data) // 3):
        a = np.uint16(data[3 * i])
        b = np.uint16(data[3 * i + 1])
        c = np.uint16(data[3 * i + 2])
        pixels[2 * i] = a | (b & 15) << 8 if is_low_first else a << 4 | b & 15
        pixels[2 * i + 1] = c << 4 | b >> 4
    return pixels


@kernel
def correct_flat_field(rows: np.ndarray, offsets: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Apply flat-field correction, `(rows - offsets) * gains`, with rounding and saturation.

    Parameters
    ----------
    rows : (H, M) ndarray of uint8 or uint16
    offsets, gains : (M,) ndarray of float32

    Returns
    -------
    corrected : (H, M) ndarray of uint8
    """
    out = np.empty(rows.shape, np.uint8)
    for y in range(len(rows)):
        source, target = rows[y], out[y]
        for x in range(len(source)):
            level = (np.float32(source[x]) - offsets[x]) * gains[x] + np.float32(0.5)
            target[x] = np.uint8(np.int32(min(max(level, np.float32(0)), np.float32(255))))
    return out


@kernel
def find_wood_cells(
    rows: np.ndarray, channels: int, channel: int, cell_px: int, level: int, is_wood_above: bool
) -> np.ndarray:
    """Threshold each line into cells of wood and belt.

    Parameters
    ----------
    rows : (H, W * channels) ndarray of uint8
    channels, channel : int
        Number of interleaved channels, and the index of the one to threshold.
    cell_px : int
        Cell width in pixels.
    level : int
        Threshold from 0 to 255.
    is_wood_above : bool
        Whether wood is brighter than `level`.

    Returns
    -------
    cells : (H, W // cell_px) ndarray of int32
        1 where the cell's first and middle pixels are both wood, otherwise 0.
    """
    cells = np.empty((len(rows), rows.shape[1] // channels // cell_px), np.int32)
    step = np.uint64(cell_px * channels)
    middle = np.uint64(cell_px // 2 * channels)
    for y in range(len(rows)):
        row = rows[y]
        flags = cells[y]
        offset = np.uint64(channel)
        for cell in range(len(flags)):
            first, second = row[offset] > level, row[offset + middle] > level
            flags[cell] = (first == is_wood_above) & (second == is_wood_above)
            offset += step
    return cells


@kernel
def track_lines(
    cells: np.ndarray,
    first_line: int,
    tracks: np.ndarray,
    counters: np.ndarray,
    gaps: tuple[int, int, int],
    section_lines: int,
    last_damaged_line: int,
) -> tuple[list[np.ndarray], list[tuple[int, int, int]]]:
    """Track pieces by streaming, run-based connected-component labeling.

    Parameters
    ----------
    cells : (H, K) ndarray of int32
        Nonzero for wood. Each run is overwritten with its track ID.
    first_line : int
        Stream index of the first row of `cells`.
    tracks : (T, TRACK_COLUMNS) ndarray of int64
        The open tracks, updated in place.
    counters : (2,) ndarray of int64
        Number of open tracks and last assigned ID, updated in place.
    gaps : tuple of int
        Gap that separates pieces, in cells across and in lines along; minimum run in cells.
    section_lines : int
        Length at which a track is split into sections, or 0 for no splitting.
    last_damaged_line : int
        A track that starts at or before this line is marked as damaged.

    Returns
    -------
    ended : list of (TRACK_COLUMNS,) ndarray
        The completed tracks, in order.
    merged : list of tuple
        For each merge: the length of `ended` at that time, the removed ID and the surviving ID.
    """
    ended = [tracks[0].copy()][:0]
    merged = [(0, 0, 0)][:0]
    spans = np.empty((len(tracks), 2), np.int64)  # of each track, on this line
    side_gap, end_gap, min_run_cells = gaps
    for y in range(len(cells)):
        line, row, x = first_line + y, cells[y], 0
        while x < len(row):
            if not row[x]:
                x += 1
                continue
            low = high = x
            while x < len(row) and x - high <= side_gap:
                high = x if row[x] else high
                x += 1
            if high - low + 1 < min_run_cells:  # a streak from a dirty window would never end
                row[low : high + 1] = 0
                continue
            matched_index, track_index = -1, 0
            while track_index < counters[0]:
                track = tracks[track_index]
                if low - track[HIGH] > side_gap or track[LOW] - high > side_gap:
                    track_index += 1
                elif matched_index < 0:
                    matched_index, track_index = track_index, track_index + 1
                else:
                    merged.append((len(ended), track[ID], tracks[matched_index, ID]))
                    _merge_tracks(tracks, spans, matched_index, track_index, line)
                    _remove_track(tracks, spans, counters, track_index)
            if matched_index < 0:
                matched_index = counters[0]
                counters += 1
                tracks[matched_index] = (counters[1], line, -1, low, high, low, high, 0, 0)
                tracks[matched_index, DAMAGED] = line <= last_damaged_line
            _extend_track(tracks[matched_index], spans[matched_index], low, high, line)
            row[low : high + 1] = tracks[matched_index, ID]
        track_index = 0
        while track_index < counters[0]:
            track = tracks[track_index]
            if track[LAST] == line:
                track[LOW], track[HIGH] = spans[track_index]
                if section_lines and line - track[FIRST] + 1 >= section_lines:
                    track[CONTINUES] |= 2
                    ended.append(track.copy())
                    track[FIRST], track[DAMAGED], track[CONTINUES] = line + 1, 0, 1
                    track[LEFT], track[RIGHT] = spans[track_index]
            if line - track[LAST] >= end_gap:
                ended.append(track.copy())
                _remove_track(tracks, spans, counters, track_index)
            else:
                track_index += 1
    return ended, merged


@kernel
def _extend_track(track: np.ndarray, span: np.ndarray, low: int, high: int, line: int) -> None:
    """Add the run of cells from `low` to `high` on `line` to `track` and its `span`."""
    is_first_run = track[LAST] != line
    span[0], span[1] = (low, high) if is_first_run else (min(span[0], low), max(span[1], high))
    track[LAST], track[LEFT], track[RIGHT] = line, min(track[LEFT], low), max(track[RIGHT], high)


@kernel
def _merge_tracks(
    tracks: np.ndarray, spans: np.ndarray, target_index: int, source_index: int, line: int
) -> None:
    """Extend the track at `target_index` to include the one at `source_index`."""
    target, source = tracks[target_index], tracks[source_index]
    if source[LAST] == line:
        _extend_track(
            target, spans[target_index], spans[source_index, 0], spans[source_index, 1], line
        )
    for column in (FIRST, LEFT, LOW):
        target[column] = min(target[column], source[column])
    for column in (RIGHT, HIGH, DAMAGED, CONTINUES):
        target[column] = max(target[column], source[column])


@kernel
def _remove_track(
    tracks: np.ndarray, spans: np.ndarray, counters: np.ndarray, removed_index: int
) -> None:
    """Remove the track at `removed_index`, preserving the order of the others."""
    counters[0] -= 1
    for track_index in range(removed_index, counters[0]):
        tracks[track_index], spans[track_index] = tracks[track_index + 1], spans[track_index + 1]
