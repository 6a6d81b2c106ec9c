"""Sources of pieces: files, watched directories, recordings and cameras."""
