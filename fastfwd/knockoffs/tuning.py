"""The statistical constants of the default filter. Tolerances and sizes of buffers stand beside their code.

A name in quotes is the design of `bench.validity` that needs the constants under it.
"""

# Pooling. Fewer copies lose power on a few signals, and agree less from seed to seed.
COPIES = 16
COPIES_OF_A_GIANT, GIANT = 10, 1 << 27  # for local blocks of more values, where each copy takes seconds
# Fixed-X copies agree the most, so a null that passes in one passes in many. Their noise gets this much more variance.
POOLED_NOISE = 1.08  # "Noisy site", "Indicators, count y"
LEAST_DIFFERENCE = 0.25  # between two pooled copies, as a share of that between a copy and X

# Repeated rows: "Repeated visits".
UNNATURAL_REPEATS = 3.0  # chance would make two given rows equal with a probability under n to minus this
Z_OF_SHARED_NOISE = 2.0

# The choice of a construction.
TALL = 4  # rows a variable for fixed-X knockoffs; with fewer they cost too much power
TALL_IF_MISFIT = 3  # "Dense covariance, n = 3p"
MOST_FIXED_X = 5000  # variables; more take too long
FEW_UNRESOLVED = 0.1  # of the variables, which may go untested to keep the power of the rest
LARGE = 1 << 23  # values; a table of counts or zeros with this many is never expanded

# Scales: "Compositions", "Wild y".
SKEWED = 30.0  # the Jarque-Bera statistic of a column whose normal scores are tried
LIKE_ITS_SCORES = 0.97  # a column that correlates so well with its normal scores gains nothing from them
TYPICAL_ROWS = 0.95  # the share whose fit tells whether y's own scale is of any use
PILOT_ROWS_A_STEP, PILOT_STEPS = 5, 300

# Curves and products: "Derived features", "Curved covariate", "Products of flags".
FEWEST_KNOTS, MOST_KNOTS, ROWS_A_KNOT = 3, 9, 200
VALUES_A_LINK_KNOT = 16  # of the fitted value; with fewer, its hinges would span the few flags that it is made of
MOST_CURVED = 100  # effects that are examined, strongest first
FALSE_CURVES = 0.005  # the level of each test
F_OF_A_HINGE = 0.5  # once there are curves, those too slight to prove are likely too, and they add up
FALSE_SUSPICIONS = 0.05  # the level at which a clear effect's bend sets off those tests
FURTHER_PRODUCTS = 0.5  # the level for products of clear effects, once one has passed
LEAST_PRODUCT_SCORES = 1.5, 3.5  # for clear effects and for others; the pilot's columns may hide the rest
STOOD_IN_FOR = (
    0.2  # of a product's variance; the few that the pilot's columns hold so much of face a bound of their own
)
SCREENED_ROWS = 8192  # or more; on taller data, all rows are searched for curves only if these show some

# Tails: "t3 rows", "Rare events", "Indicators, count y".
ROW_RELIABILITY = 0.5  # Cronbach's alpha of rows that differ in scale; correlated Gaussian neighbours stay below it
LEAST_ROW_SCALE = 0.05
SHUFFLED = 10.0  # the Jarque-Bera statistic of innovations that are shuffled to make noise; about the 1% point
GAUSSIAN_PART = 0.1  # of shuffled noise's spread in fixed-X knockoffs; shuffles of rare events can be dependent
ROWS_A_KURTOSIS = 200  # with more rows than this for each unit of excess kurtosis, sums over rows are Gaussian
SANDWICH_ROWS = 4000  # or more, from which sandwich variances are taken if the tails are light
LEAST_KEPT = 0.01  # of its error's variance that a row is taken to keep in its residual, whatever its leverage

# Components: "Five factors", "40 factors", "Four populations".
MOST_FACTORS = 56
FACTOR_GAP = 1.5  # a factor stands this far above the next component; local correlation alone gives no such gap
MOST_OF_A_GENOME = 10  # among relatives, more components would take too much of each effect with them
ROWS_A_COMPONENT = 20
SHARED = 2.0  # times an ordinary direction's variance, among columns that had no part in finding the component

# The graph: "AR(1) 0.8", "Smooth 2-D grid". What it misses: "Dense covariance", "Thinned mice".
SHORTLIST = 32  # candidates from marginal correlation, and as many again from shared neighbours
FIRST_NEIGHBOURS, MOST_NEIGHBOURS, MOST_EDGES = 8, 25, 128  # that a variable chooses in each round, and has in all
EDGE_PENALTY = 4.0  # for a candidate that has already stood out among all p; the rest pay 2 log p
COLLINEAR = 1e-6  # a variable with less of its variance left given the others cannot be tested
NO_MISFIT, POOR_FIT = 0.03, 0.1  # of the residuals' mean squared correlation

# Totals: "Total of 45 items", "Noisy total", "Total of correlated items".
TOTAL_DEGREE, TOTAL_LEVERAGE = 10, 0.1  # that make a variable a suspect
TOTAL_EXCESS = 0.1  # or the least excess in its sum of squared correlations
TOTAL_SUSPICION, TOTAL_CERTAINTY = 0.5, 0.75  # that excess over the largest by chance, in z; and more, for proof
TOTAL_PATIENCE = 3  # suspects of one kind in a row that prove ordinary
ITEM_F_ENTER, ITEM_F_PLAUSIBLE = 3.0, 6.0
FEWEST_ITEMS, MOST_ITEMS = 6, 128
TOTAL_IMPROVEMENT = 0.6  # a total's regression leaves less than this of what the graph does
NOISY_TOTAL, MOST_NOISY_TOTALS = 0.25, 8  # with more of its own variance, its items are too weak to be sure of finding

# Groups: "Blocks of 5 at 0.97", "Mice, auto".
UNIQUE_VARIANCE = 0.13
GROUP_RIDGE = 0.01
GROUP_NEIGHBOURS = 5  # groups tried for each merger
FEW_GROUPS, LOOK_ALIKE = 40, 0.9  # with so few left, only those that correlate so well still merge
LONGEST_CHAIN = 3  # of exact relations that share variables, and so a group
SWEEP_ALLOWANCE = 0.93  # two sweeps merge further than one, so each asks for less

# Blocks: "Signals at block edges", "Rare variants".
ROWS_A_BLOCK_COLUMN = 5  # with fewer, overfitting passes for dependence
NARROWEST_WINDOW, WIDEST_WINDOW, CONTEXT = 6, 400, 1 / 3
# A ridge parts knockoffs further from their variables. It must be small beside a group's unique variance, of which only
# automatic groups are sure to have much.
RIDGE_OF_AUTOMATIC_GROUPS, RIDGE_OF_GIVEN_GROUPS = 0.025, 0.001
STRATUM_ROWS, MOST_STRATA, WORTH_A_STRATUM = 100, 50, 0.02

# The coefficient difference, tuned for power against a cross-validated lasso. No choice here can affect the FDR.
F_PROPOSED = 4.0
WELL_SEPARATED = 0.04  # "diabetes64": a group with less separation ranks lower
SHORT_PATH = 300  # steps
EXTRA_ROUNDS = 2  # in which columns that the path missed may join the lasso
PENALTY, PENALTY_GROWTH = 1.1, 0.35  # in standard errors, and its growth with log(1 + p / n)
