"""Link predictors: the contract, and the models that meet it."""
