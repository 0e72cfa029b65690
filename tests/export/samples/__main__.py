from tests.export.samples import write_samples

write_samples()
