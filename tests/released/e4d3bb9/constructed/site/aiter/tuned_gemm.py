# Never imported. set_index(["gfx"])
