"""Reading directories of images and labelled data sets."""
