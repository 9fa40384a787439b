-- A row is one point of a class's curve: the detections with `score >= threshold`, matched at an IoU of 0.5.
select class, threshold, tp, fp, fn, safe_divide(tp, tp + fn) as tpr, safe_divide(tp, tp + fp) as precision
from curves
order by class, threshold desc
