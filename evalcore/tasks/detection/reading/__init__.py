"""Reading true boxes and detections from tables, COCO JSON and YOLO folders, and checking them."""
