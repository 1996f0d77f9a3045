"""Event time: a watermark for each input partition, and the merge of the inputs by time."""
