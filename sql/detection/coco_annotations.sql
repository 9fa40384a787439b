-- A row is one true box of COCO's annotations, whose own ids are of no use.
-- Ids are read as text, since exporters write both kinds.
select
    image_id as image,
    category_id as class,
    bbox[1] as first,
    bbox[2] as second,
    bbox[3] as third,
    bbox[4] as fourth,
    area,
    iscrowd as crowd
from read_json(
    $path,
    format = 'array',
    records = true,
    auto_detect = false,
    hive_partitioning = false,
    columns = {image_id: 'varchar', category_id: 'varchar', bbox: 'double[4]', area: 'double', iscrowd: 'varchar'}
)
