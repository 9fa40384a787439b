"""Object detection: boxes become matches, and matches become the confusion matrix and COCO's figures."""
