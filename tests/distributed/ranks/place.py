from tenplug import distributed as dist


def place():
    return dist.get_rank(), dist.get_world_size()


def needs_several(case):
    case.many = True
    return case
