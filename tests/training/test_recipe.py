import pytest
import torch
from torch_geometric.data import Data

from pyg_edgefeat import EdgeGNN
from pyg_edgefeat.training.recipe import choose_recipe


@pytest.mark.parametrize(('columns', 'wide'), [(60, False), (101, True)])
def test_the_learning_rate_goes_with_the_settings(columns, wide):
    """Integer columns double when prepared, which makes no graph wide."""
    data = Data(
        x=torch.randint(5, (40, columns)),
        edge_index=torch.randint(40, (2, 90)),
        y=torch.randn(40),
    )
    model = EdgeGNN.for_data(data, 'regression', level='node')
    names = 'epochs', 'batch_size', 'lr', 'weight_decay', 'patience'
    recipe = choose_recipe(model, model.prepare(data), **dict.fromkeys(names))
    assert (model.settings['input_dropout'] > 0) == wide
    assert recipe.lr == (3e-3 if wide else 1e-2)
