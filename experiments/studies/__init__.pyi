from .grover.curves import learning_regions as learning_regions
from .grover.landscape import grover_landscape as grover_landscape
from .li2020 import reproduce_li2020 as reproduce_li2020
from .projective.interaction import ps_interaction as ps_interaction
from .projective.invasion import ps_invasion as ps_invasion
from .projective.reflecting import ps_reflecting as ps_reflecting
from .study import Study as Study
from .trotter import trotter_error as trotter_error
