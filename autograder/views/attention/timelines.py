overlap = tmem_map = None
