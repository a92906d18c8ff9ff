"""Annotated images, previews and thumbnails."""
