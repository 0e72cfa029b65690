from lotustree import datasets, lotus

model = lotus("low ~ n(age) + n(lwt) + s(ptl) + c(race)", datasets.birth())
res = model.fit()
print(res.summary())
