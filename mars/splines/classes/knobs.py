K=dict(sep=.25,rivals=3,budget=.03,wald=2,tol=.01,pw=.3,d0=8,settled=.3,floor=.4,near=6,shared=1000,open=400)
