// Prints the ids of one page, found first by a search and then by a multi-search.
import { Client } from '@elastic/elasticsearch'

const [node, index, query] = process.argv.slice(2)
const client = new Client({ node, compression: true })
const page = { query: JSON.parse(query), from: 2, size: 5 }

const single = await client.search({ index, ...page })
const { responses } = await client.msearch({ searches: [{ index }, page] })
for (const { hits } of [single, responses[0]]) {
  console.log(hits.hits.map((hit) => hit._id).join(' '))
}
await client.close()
