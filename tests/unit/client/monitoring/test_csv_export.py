import codecs

from fedmask_client.monitoring.csv_export import encode_counts_csv
from fedmask_client.storage.counts import CountRow


def test_csv_format():
    content = encode_counts_csv(
        [
            CountRow(
                time=0, camera="Tür", no_mask=1, mask=2, incorrect=0, unsure=4, mask_rate=2 / 3
            ),
            CountRow(time=60, camera="b", no_mask=0, mask=0, incorrect=0, unsure=1, mask_rate=None),
        ]
    )
    assert content.startswith(codecs.BOM_UTF8)
    assert content.decode("utf-8-sig").split("\r\n") == [
        "time,camera,no_mask,mask,incorrect,unsure,mask_rate",
        "1970-01-01T00:00:00+00:00,Tür,1,2,0,4,0.6667",
        "1970-01-01T00:01:00+00:00,b,0,0,0,1,",
        "",
    ]
